//! Running a capture through the gate's logic.
