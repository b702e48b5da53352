//! The log on standard error, which `RUST_LOG` filters.

use log::{Level, Log, Metadata, Record};

/// Nothing vouches for what a library logs of the URLs, headers and bodies that it handles, and
/// those hold keys. So only its errors pass, whatever `RUST_LOG` says.
struct OwnDetail(env_logger::Logger);

impl Log for OwnDetail {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // `aya` sees only the programs, and says why they do not load.
        let is_own = ["throttle", "aya"]
            .iter()
            .any(|it| metadata.target().starts_with(it));
        (is_own || metadata.level() == Level::Error) && self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            self.0.log(record);
        }
    }

    fn flush(&self) {
        self.0.flush();
    }
}

pub fn init() {
    let env = env_logger::Env::new().default_filter_or("error,throttle=info");
    let logger = env_logger::Builder::from_env(env)
        .format_target(false)
        .build();
    log::set_max_level(logger.filter());
    log::set_boxed_logger(Box::new(OwnDetail(logger))).ok();
}
