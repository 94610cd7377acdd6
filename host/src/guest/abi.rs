//! The records of `guest.wit`. Written by hand, so that a batch is passed without copying it first.

use wasmtime::component::{ComponentType, Lift, Lower};

pub const PACKAGE: &str = "rowferry:guest";
pub const VERSION: &str = "1.0.0";
pub const API: &str = "rowferry:guest/api@1.0.0";
pub const HOST: &str = "rowferry:guest/host@1.0.0";

#[derive(Clone, Copy, Debug, PartialEq, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[allow(dead_code, reason = "only wasmtime makes these")]
pub enum Level {
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
}

#[derive(Clone, ComponentType, Lower)]
#[component(record)]
pub struct Field {
    pub name: String,
    #[component(name = "type")]
    pub ty: String,
    pub nullable: bool,
    pub native: String,
    pub comment: String,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Table {
    pub engine: String,
    pub schema: String,
    pub name: String,
    pub key: Vec<String>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, ComponentType, Lift)]
#[component(record)]
pub struct Read {
    pub name: String,
    #[component(name = "as-text")]
    pub as_text: bool,
}

#[derive(Clone, Debug, PartialEq, ComponentType, Lift)]
#[component(record)]
pub struct Write {
    pub name: String,
    #[component(name = "type")]
    pub ty: String,
    pub nullable: bool,
    #[component(name = "as-text")]
    pub as_text: bool,
}

#[derive(Clone, Debug, PartialEq, ComponentType, Lift)]
#[component(record)]
pub struct Declaration {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    pub drops: Vec<String>,
    pub filters: bool,
    #[component(name = "fan-out")]
    pub fan_out: Vec<String>,
}

/// A column on its way in, before it is borrowed for a call.
pub struct Buffers<'a> {
    pub validity: Vec<u8>,
    pub offsets: Vec<u32>,
    pub data: &'a [u8],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct InputColumn<'a> {
    pub validity: &'a [u8],
    pub offsets: &'a [u32],
    pub data: &'a [u8],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Batch<'a> {
    pub rows: u32,
    pub operations: &'a [u8],
    pub columns: Vec<InputColumn<'a>>,
}

#[derive(Debug, ComponentType, Lift)]
#[component(record)]
pub struct OutputColumn {
    pub validity: Vec<u8>,
    pub offsets: Vec<u32>,
    pub data: Vec<u8>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Rejection {
    pub row: u32,
    pub reason: String,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Output {
    pub sources: Option<Vec<u32>>,
    pub columns: Vec<OutputColumn>,
    pub rejected: Vec<Rejection>,
}
