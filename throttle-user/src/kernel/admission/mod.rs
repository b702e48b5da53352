//! The maps of the TC programs.

mod budgets;
mod classes;
mod editing;
mod flows;
mod reads;
mod rulebook;
mod samples;

pub use budgets::Budgets;
pub use classes::LearnedClass;
pub(super) use editing::Editing;
pub use flows::Flows;
pub use reads::{ReadWatch, Reads};
pub use rulebook::Rulebook;
pub use samples::Samples;
