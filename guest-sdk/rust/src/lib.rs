//! Write rowferry transforms and type mappers in Rust.
//!
//! ```
//! use rowferry_guest::{Column, Guest, Result, Row, Table, Trial, Type};
//!
//! struct Domain {
//!     email: Column<str>,
//!     domain: Column<str>,
//! }
//!
//! impl Guest for Domain {
//!     fn declare(table: &mut Table) -> Result<Self> {
//!         Ok(Self { email: table.read("email")?, domain: table.add("domain", Type::TEXT)? })
//!     }
//!
//!     fn row(&mut self, row: &mut Row<'_>) -> Result {
//!         if let Some(email) = row.get(self.email) {
//!             row.set(self.domain, email.split_once('@').ok_or("not an address")?.1);
//!         }
//!         Ok(())
//!     }
//! }
//!
//! rowferry_guest::export!(Domain);
//!
//! let outcome = Trial::new(&[("email", "text")]).run::<Domain>(&[&[Some("ann@example.com")]]).unwrap();
//! assert_eq!(outcome.rows(), [[Some("ann@example.com"), Some("example.com")]]);
//! ```

#[doc(hidden)]
pub mod abi;
mod batch;
mod row;
mod table;
mod trial;
mod value;

pub use abi::{Level, log};
pub use batch::{Batch, Operation, Output, RawColumn};
pub use row::{Row, TextWriter};
pub use rowferry_value::{Cell, Layout, Type, calendar, decimal, text};
pub use serde_json::json;
pub use table::{Column, Field, Table};
pub use trial::{Outcome, Trial};
pub use value::{Dynamic, Value};

/// Any error will do, a `&str` or `String` included.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A transform or a type mapper. One value handles one table, and may be replaced by a new one
/// between any two batches.
pub trait Guest: Sized + 'static {
    /// Says which columns the guest reads and writes. Only those reach it.
    fn declare(table: &mut Table) -> Result<Self>;

    /// Handles one row. An error rejects the row, with the error as the reason.
    fn row(&mut self, _row: &mut Row<'_>) -> Result {
        Ok(())
    }

    /// Handles a batch, for a guest that works on whole columns. An error stops the table.
    fn batch(&mut self, batch: &Batch<'_>, output: &mut Output) -> Result {
        self.each_row(batch, output)
    }

    /// Passes a batch's rows to [`Self::row`].
    fn each_row(&mut self, batch: &Batch<'_>, output: &mut Output) -> Result {
        for place in 0..batch.rows() {
            Row::visit(batch, output, place, |row| self.row(row));
        }
        Ok(())
    }

    /// For a type mapper: the target type of a column, in the target's own words or as a portable
    /// type. `None` agrees with rowferry's `proposal`.
    fn map_type(&mut self, _field: &Field, _target_engine: &str, _proposal: &str) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Makes a [`Guest`] the one that this crate's `.wasm` file runs.
#[macro_export]
macro_rules! export {
    ($guest:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Exported = $crate::abi::Adapter<$guest>;
    $crate::abi::export_world!(Exported with_types_in $crate::abi);
        };
        #[cfg(not(target_family = "wasm"))]
        const _: fn(&mut $crate::Table) -> $crate::Result<$guest> = <$guest as $crate::Guest>::declare;
    };
}

/// Writes a line to rowferry's log, formatted as by `format!`: `log!(Warn, "odd: {n}")`.
#[macro_export]
macro_rules! log {
    ($level:ident, $($format:tt)+) => {
        $crate::log($crate::Level::$level, &format!($($format)+))
    };
}
