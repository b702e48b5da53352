apiVersion: v2
name: throttle
description: Keeps annotated pods answering under overload, from the kernel of each node
version: 0.2.0
appVersion: 0.2.0
