//! The gate's shipped bytecode, in the kernel.

mod busy;
mod differential;
mod floods;
mod lists;
mod nat64;
mod packets;
mod proxies;
mod rates;
mod replay;
mod rig;
mod talkers;
mod wire;
