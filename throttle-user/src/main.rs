//! The `throttle` binary.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
    use_only_built_in_name_services();
    throttle::cli::main()
}

/// A static glibc would load the host's name service modules, which fit only the host's glibc.
#[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
fn use_only_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [
        (c"hosts", c"files dns"),
        (c"group", c"files"),
        (c"passwd", c"files"),
    ] {
        // SAFETY: both are C strings, and no other thread exists yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
