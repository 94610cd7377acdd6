// Write rowferry transforms and type mappers in C23. Link rowferry_guest.c, and define rf_declare and rf_row.

#ifndef ROWFERRY_GUEST_H
#define ROWFERRY_GUEST_H

#include <stddef.h>
#include <stdint.h>

// Text or bytes, without a closing NUL.
typedef struct {
  const char *data;
  size_t length;
} rf_text;

typedef struct {
  rf_text name;
  rf_text type; // portable, such as int32 or text(40)
  bool nullable;
  rf_text native;
  rf_text comment;
} rf_field;

// Valid until rf_declare returns.
typedef struct {
  rf_text engine, schema, name;
  const rf_text *key;
  size_t key_count;
  const rf_field *fields;
  size_t field_count;
  rf_text config; // JSON
} rf_table;

// How a column is handled. RF_TEXT is any column in its text form, which is how decimals come.
// RF_INT is also a bool, a date in days or a time in microseconds.
typedef enum { RF_TEXT, RF_INT, RF_FLOAT, RF_BYTES } rf_kind;
typedef enum { RF_COPY, RF_INSERT, RF_UPDATE, RF_DELETE } rf_operation;
typedef enum { RF_DEBUG, RF_INFO, RF_WARN, RF_ERROR } rf_level;

// A declared column, to get and set values with.
typedef struct {
  int read, write;
} rf_column;

// You define these two. Each returns nullptr, or why it refuses the table or rejects the row.
// rf_declare is called once for each table, and again whenever rowferry replaces the instance.
const char *rf_declare(const rf_table *table);
const char *rf_row();
// A type mapper defines this too. It returns the target type of a column, or nullptr to agree.
const char *rf_map_type(const rf_field *field, rf_text target_engine, rf_text proposal);

// For rf_declare. Only the columns that the guest reads reach it.
rf_column rf_read(const char *name, rf_kind kind);
// Keeps its type, and its value in rows that do not set one.
rf_column rf_edit(const char *name, rf_kind kind);
// A new column, or one that replaces the column of this name. It is NULL unless set.
rf_column rf_add(const char *name, const char *type, rf_kind kind);
// Allows several rf_emits for one row. The new column tells them apart, and joins the key.
rf_column rf_fan_out(const char *name, const char *type, rf_kind kind);
void rf_drop(const char *name);
// Allows rf_skip.
void rf_filter();
// The value of a top-level key of the config, or `otherwise`: a string without its quotes, and
// anything else as its JSON. Escapes are left as they are.
const char *rf_config(const char *key, const char *otherwise);

// For rf_row. Each getter returns false for NULL.
rf_operation rf_row_operation();
bool rf_get_text(rf_column column, rf_text *value);
bool rf_get_int(rf_column column, int64_t *value);
bool rf_get_float(rf_column column, double *value);
// Sets text or bytes to what is then written into this room, which `length` may overstate:
// rf_shorten gives back the rest.
char *rf_write(rf_column column, size_t length);
void rf_shorten(rf_column column, size_t length);
void rf_set_text(rf_column column, rf_text value);
void rf_set_int(rf_column column, int64_t value);
void rf_set_float(rf_column column, double value);
void rf_set_null(rf_column column);
// Gives no output row, or no more.
void rf_skip();
// Ends an output row and starts another. A row that neither skips nor emits is emitted once.
void rf_emit();

void rf_log(rf_level level, const char *message);
bool rf_equals(rf_text text, const char *string);

#endif
