//! The gate's shipped bytecode, in the kernel.

mod differential;
mod floods;
mod lists;
mod packets;
mod rates;
mod replay;
mod rig;
mod talkers;
mod wire;
