//! The XDP and TC programs: glue from hooks, maps and helpers to `throttle-common`.

#![no_std]
#![no_main]

mod admission;
mod gate;
mod linear;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can reach this loop, so none that loads can panic.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
