//! One policy and one quota across hosts, on etcd.
