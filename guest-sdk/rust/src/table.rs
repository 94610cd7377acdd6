//! A table as a guest sees it, and what the guest declares about it.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::abi::api;
use crate::{Layout, Result, Type, Value};

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    /// The source's own name for the type, such as `tinyint(1)`. Empty if a guest wrote the column.
    pub native: String,
    pub comment: String,
}

impl Field {
    pub(crate) fn new(field: api::Field) -> Result<Self> {
        Ok(Self {
            ty: field.type_.parse()?,
            name: field.name,
            nullable: field.nullable,
            native: field.native,
            comment: field.comment,
        })
    }
}

/// A declared column, to get and set values with.
pub struct Column<T: ?Sized> {
    pub(crate) read: Option<usize>,
    pub(crate) write: Option<usize>,
    value: PhantomData<fn(&T)>,
}

impl<T: ?Sized> Clone for Column<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Column<T> {}

/// How a written column is stored, and the read column that an unset value comes from.
pub(crate) struct Written {
    pub layout: Layout,
    pub fallback: Option<usize>,
}

pub struct Table {
    /// `mysql`, `postgres` or `sqlite`.
    pub engine: String,
    pub schema: String,
    pub name: String,
    pub key: Vec<String>,
    pub fields: Vec<Field>,
    config: String,
    pub(crate) declaration: api::Declaration,
    pub(crate) read_layouts: Vec<Layout>,
    pub(crate) written: Vec<Written>,
}

fn layout<T: Value + ?Sized>(name: &str, ty: Type) -> Result<Layout> {
    if !T::accepts(ty) {
        return Err(format!("column `{name}` is {ty}, which cannot be handled as {}", T::NAME).into());
    }
    Ok(if T::AS_TEXT { Layout::Text } else { ty.layout() })
}

impl Table {
    pub(crate) fn new(table: api::Table, config: String) -> Result<Self> {
        let fields = table.fields.into_iter().map(Field::new).collect::<Result<_>>()?;
        let declaration = api::Declaration {
            reads: Vec::new(),
            writes: Vec::new(),
            drops: Vec::new(),
            filters: false,
            fan_out: Vec::new(),
        };
        let api::Table { engine, schema, name, key, .. } = table;
        Ok(Self {
            engine,
            schema,
            name,
            key,
            fields,
            config,
            declaration,
            read_layouts: Vec::new(),
            written: Vec::new(),
        })
    }

    /// The pipeline's `config` for this guest.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.config).map_err(|error| {
            let text = error.to_string();
            format!("its config is wrong: {}", text.split(" at line ").next().unwrap_or(&text)).into()
        })
    }

    pub fn field(&self, name: &str) -> Result<&Field> {
        let names = || self.fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ");
        let missing = || format!("there is no column `{name}`; the columns are {}", names()).into();
        self.fields.iter().find(|field| field.name == name).ok_or_else(missing)
    }

    /// A column that the guest only reads.
    pub fn read<T: Value + ?Sized>(&mut self, name: &str) -> Result<Column<T>> {
        self.read_layouts.push(layout::<T>(name, self.field(name)?.ty)?);
        self.declaration.reads.push(api::Read { name: name.to_owned(), as_text: T::AS_TEXT });
        Ok(Column { read: Some(self.read_layouts.len() - 1), write: None, value: PhantomData })
    }

    /// A column that keeps its type, and its value in rows that do not set one.
    pub fn edit<T: Value + ?Sized>(&mut self, name: &str) -> Result<Column<T>> {
        let column = self.change(name, self.field(name)?.ty)?;
        self.written.last_mut().into_iter().for_each(|written| written.fallback = column.read);
        Ok(column)
    }

    /// A column that gets a new type. It is NULL in rows that do not set it.
    pub fn change<T: Value + ?Sized>(&mut self, name: &str, ty: Type) -> Result<Column<T>> {
        let (read, nullable) = (self.read::<T>(name)?.read, self.field(name)?.nullable);
        let column = Column { read, ..self.add(name, ty)? };
        self.set_nullable(column, nullable);
        Ok(column)
    }

    /// A new column, or one that replaces the column of this name. It is NULL in rows that do not set it.
    pub fn add<T: Value + ?Sized>(&mut self, name: &str, ty: Type) -> Result<Column<T>> {
        self.written.push(Written { layout: layout::<T>(name, ty)?, fallback: None });
        self.declaration.writes.push(api::Write {
            name: name.to_owned(),
            type_: ty.to_string(),
            nullable: true,
            as_text: T::AS_TEXT,
        });
        Ok(Column { read: None, write: Some(self.written.len() - 1), value: PhantomData })
    }

    /// Says whether a written column may be NULL. An added one may; a changed one is as it was.
    pub fn set_nullable<T: ?Sized>(&mut self, column: Column<T>, nullable: bool) {
        column.write.into_iter().for_each(|place| self.declaration.writes[place].nullable = nullable);
    }

    /// Leaves a column out of the target. It can still be read.
    pub fn drop(&mut self, name: &str) -> Result {
        self.field(name)?;
        self.declaration.drops.push(name.to_owned());
        Ok(())
    }

    /// Allows [`Row::skip`](crate::Row::skip).
    pub fn filter(&mut self) {
        self.declaration.filters = true;
    }

    /// Allows any number of [`Row::emit`](crate::Row::emit)s for one row. This added column tells them
    /// apart, and joins the table's key.
    pub fn fan_out<T: ?Sized>(&mut self, key: Column<T>) {
        self.filter();
        self.set_nullable(key, false);
        self.declaration.fan_out.extend(key.write.map(|place| self.declaration.writes[place].name.clone()));
    }
}
