//! As much of CEL as match conditions use, evaluated on a request that is only partly known.
//!
//! The `cel` crate supplies the library functions, but neither parses nor walks expressions here:
//! it panics on some, overflows the stack on deep or long ones, has no bound on its work, and
//! has no value for "unknown". Here depth and work are bounded, and whatever is malformed,
//! unsupported, unknown, an error or too costly has no value at all.

mod bulk;
mod evaluate;
mod syntax;
mod value;

pub use bulk::{Inputs, Truths};
pub use evaluate::evaluate;
pub use syntax::{Expression, parse};
pub use value::Value;

#[cfg(test)]
mod tests;
