//! The maps of the TC programs.

mod budgets;
mod flows;
mod rulebook;
mod samples;

pub use budgets::Budgets;
pub use flows::Flows;
pub use rulebook::Rulebook;
pub use samples::Samples;
