// The canonical ABI of guest.wit, by hand. On wasm32, these structs have its layout.

#include "rowferry_guest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT(name) [[clang::export_name(name)]]
#define API(name) EXPORT("rowferry:guest/api@1.0.0#" name)

typedef struct { const void *items; size_t count; } list;
typedef struct { list validity, offsets, data; } abi_column;
typedef struct { rf_text name; bool as_text; } abi_read;
typedef struct { rf_text name, type; bool nullable, as_text; } abi_write;
typedef struct { uint32_t row; rf_text reason; } abi_rejection;

// Bytes that grow. They are kept from batch to batch.
typedef struct { char *bytes; size_t length, room; } buffer;

// A written column. Its last value stays open, to be replaced, until the row ends.
typedef struct {
  buffer validity, offsets, data;
  int fallback; // the read column that an unset value comes from, or -1
  bool is_number, set, valid;
  size_t start;
} builder;

static const rf_table *table;
static buffer reads, writes, drops, fan_out, builders, sources, rejections, written, blocks;
static bool filters, decided;
static char mistake[256];
static const abi_column *inputs;
static list operations;
static uint32_t place;

#define ITEMS(type, of) ((type *)(void *)(of).bytes)
#define COUNT(type, of) ((of).length / sizeof(type))
#define PUSH(type, onto, ...) (*(type *)(void *)extend(&(onto), sizeof(type)) = (type){__VA_ARGS__})
#define LIST(type, of) ((list){(of).bytes, COUNT(type, of)})

static char *extend(buffer *into, size_t length) {
  if (into->room - into->length < length) {
    into->room = 2 * (into->length + length);
    char *grown = realloc(into->bytes, into->room);
    if (!grown) abort();
    into->bytes = grown;
  }
  into->length += length;
  return into->bytes + into->length - length;
}

// What the host passes in is freed after each batch.
EXPORT("cabi_realloc") void *cabi_realloc(const void *old, size_t old_size, size_t alignment, size_t size) {
  void *block = malloc(size + alignment);
  if (!block) abort();
  if (old_size) memcpy(block, old, old_size < size ? old_size : size);
  *(void **)(void *)extend(&blocks, sizeof(void *)) = block;
  return block;
}

EXPORT("cabi_post_rowferry:guest/api@1.0.0#transform") void after_transform(const void *) {
  for (size_t each = 0; each < COUNT(void *, blocks); each++) free(ITEMS(void *, blocks)[each]);
  blocks.length = 0;
}

// A copy that lasts until the end of the next batch.
static rf_text keep(const char *data, size_t length) {
  char *copy = cabi_realloc(data, length, 1, length);
  copy[length] = 0;
  return (rf_text){copy, length};
}

static rf_text keep_string(const char *string) { return keep(string, strlen(string)); }

[[clang::import_module("rowferry:guest/host@1.0.0"), clang::import_name("log")]] void host_log(rf_level level, const char *data, size_t length);

void rf_log(rf_level level, const char *message) { host_log(level, message, strlen(message)); }

bool rf_equals(rf_text text, const char *string) { return text.length == strlen(string) && !memcmp(text.data, string, text.length); }

static bool starts_with_any(rf_text type, const char *const *starts) {
  for (; *starts; starts++) {
    if (type.length >= strlen(*starts) && !memcmp(type.data, *starts, strlen(*starts))) return true;
  }
  return false;
}

static void check_kind(const char *name, rf_text type, rf_kind kind) {
  static const char *const suited[][10] = {
      [RF_TEXT] = {""},
      [RF_INT] = {"bool", "int", "uint", "date", "time", "duration", "instant"},
      [RF_FLOAT] = {"float"},
      [RF_BYTES] = {"bytes", "binary", "uuid"},
  };
  if (!*mistake && (!starts_with_any(type, suited[kind]) || (kind == RF_INT && rf_equals(type, "uint64")))) {
    snprintf(mistake, sizeof mistake, "column `%s` is %.*s, which cannot be handled that way", name, (int)type.length, type.data);
  }
}

static const rf_field *field(const char *name) {
  static const rf_field none = {{"", 0}, {"", 0}, true, {"", 0}, {"", 0}};
  for (size_t each = 0; each < table->field_count; each++) {
    if (rf_equals(table->fields[each].name, name)) return &table->fields[each];
  }
  if (!*mistake) snprintf(mistake, sizeof mistake, "there is no column `%s`", name);
  return &none;
}

rf_column rf_read(const char *name, rf_kind kind) {
  check_kind(name, field(name)->type, kind);
  PUSH(abi_read, reads, keep_string(name), kind == RF_TEXT);
  return (rf_column){(int)COUNT(abi_read, reads) - 1, -1};
}

static rf_column add(const char *name, rf_text type, rf_kind kind, bool nullable, int read) {
  check_kind(name, type, kind);
  PUSH(abi_write, writes, keep_string(name), type, nullable, kind == RF_TEXT);
  PUSH(builder, builders, .fallback = read, .is_number = kind == RF_INT || kind == RF_FLOAT);
  return (rf_column){read, (int)COUNT(builder, builders) - 1};
}

rf_column rf_edit(const char *name, rf_kind kind) {
  return add(name, field(name)->type, kind, field(name)->nullable, rf_read(name, kind).read);
}

rf_column rf_add(const char *name, const char *type, rf_kind kind) { return add(name, keep_string(type), kind, true, -1); }

rf_column rf_fan_out(const char *name, const char *type, rf_kind kind) {
  rf_filter();
  *(rf_text *)(void *)extend(&fan_out, sizeof(rf_text)) = keep_string(name);
  return add(name, keep_string(type), kind, false, -1);
}

void rf_drop(const char *name) { *(rf_text *)(void *)extend(&drops, sizeof(rf_text)) = keep_string(name); }

void rf_filter() { filters = true; }

// The end of the JSON value at `at`. rowferry writes JSON without spaces.
static const char *skip_value(const char *at, const char *end) {
  bool in_string = false;
  for (int depth = 0; at < end; at++) {
    if (in_string && *at == '\\') at++;
    else if (*at == '"') in_string = !in_string;
    else if (in_string) continue;
    else if (!depth && strchr(",:}", *at)) break;
    else depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
  }
  return at;
}

const char *rf_config(const char *key, const char *otherwise) {
  const char *end = table->config.data + table->config.length;
  for (const char *name = table->config.data + 1; table->config.data[0] == '{' && name + 1 < end;) {
    const char *value = skip_value(name, end) + 1, *after = skip_value(value, end);
    if (rf_equals((rf_text){name + 1, (size_t)(value - name) - 3}, key)) {
      size_t quote = *value == '"';
      return strndup(value + quote, (size_t)(after - value) - 2 * quote);
    }
    name = after + 1;
  }
  return otherwise;
}

rf_operation rf_row_operation() { return operations.count ? ((const uint8_t *)operations.items)[place] : RF_COPY; }

bool rf_get_text(rf_column column, rf_text *value) {
  if (column.read < 0) return false;
  const abi_column *input = &inputs[column.read];
  if (input->validity.count && !(((const uint8_t *)input->validity.items)[place / 8] >> place % 8 & 1)) return false;
  const uint32_t *offsets = input->offsets.items;
  const char *data = input->data.items;
  *value = input->offsets.count ? (rf_text){data + offsets[place], offsets[place + 1] - offsets[place]} : (rf_text){data + 8 * place, 8};
  return true;
}

static bool get_number(rf_column column, void *value) {
  rf_text bytes;
  if (!rf_get_text(column, &bytes)) return false;
  if (inputs[column.read].offsets.count) abort();
  memcpy(value, bytes.data, 8);
  return true;
}

bool rf_get_int(rf_column column, int64_t *value) { return get_number(column, value); }

bool rf_get_float(rf_column column, double *value) { return get_number(column, value); }

static builder *output(rf_column column) {
  if (column.write < 0) {
    rf_log(RF_ERROR, "this column was declared with rf_read; use rf_edit to set it");
    abort();
  }
  return &ITEMS(builder, builders)[column.write];
}

char *rf_write(rf_column column, size_t length) {
  builder *out = output(column);
  out->set = out->valid = true;
  out->data.length = out->start;
  return extend(&out->data, length);
}

void rf_shorten(rf_column column, size_t length) { output(column)->data.length = output(column)->start + length; }

void rf_set_text(rf_column column, rf_text value) {
  char *room = rf_write(column, value.length);
  if (value.length) memcpy(room, value.data, value.length);
}

void rf_set_int(rf_column column, int64_t value) { memcpy(rf_write(column, 8), &value, 8); }

void rf_set_float(rf_column column, double value) { memcpy(rf_write(column, 8), &value, 8); }

void rf_set_null(rf_column column) {
  rf_set_text(column, (rf_text){"\0\0\0\0\0\0\0", output(column)->is_number ? 8 : 0});
  output(column)->valid = false;
}

void rf_skip() { decided = true; }

void rf_emit() {
  size_t row = COUNT(uint32_t, sources);
  for (int each = 0; each < (int)COUNT(builder, builders); each++) {
    builder *out = &ITEMS(builder, builders)[each];
    rf_column column = {out->fallback, each};
    rf_text old;
    if (!out->set && rf_get_text(column, &old)) rf_set_text(column, old);
    if (!out->set) rf_set_null(column);
    if (row % 8 == 0) PUSH(uint8_t, out->validity, 0);
    ITEMS(uint8_t, out->validity)[row / 8] |= (uint8_t)(out->valid << row % 8);
    if (!out->is_number) PUSH(uint32_t, out->offsets, out->data.length);
    out->start = out->data.length;
    out->set = false;
  }
  PUSH(uint32_t, sources, place);
  decided = true;
}

static const void *refuse(const char *reason) {
  static struct { uint32_t is_error; rf_text reason; } answer = {1, {0, 0}};
  answer.reason = keep_string(reason);
  return &answer;
}

API("declare")
const void *declare(const char *engine, size_t engine_length, const char *schema, size_t schema_length, const char *name, size_t name_length,
                    const rf_text *key, size_t key_count, const rf_field *fields, size_t field_count, const char *config, size_t config_length) {
  static rf_table given;
  given = (rf_table){{engine, engine_length}, {schema, schema_length}, {name, name_length}, key, key_count, fields, field_count, {config, config_length}};
  table = &given;
  const char *refusal = rf_declare(table);
  if (*mistake || refusal) return refuse(*mistake ? mistake : refusal);
  static struct declared { uint32_t is_error; list reads, writes, drops; bool filters; list fan_out; } answer;
  answer = (struct declared){0, LIST(abi_read, reads), LIST(abi_write, writes), LIST(rf_text, drops), filters, LIST(rf_text, fan_out)};
  return &answer;
}

API("transform")
const void *transform(uint32_t rows, const uint8_t *operation_bytes, size_t operation_count, const abi_column *columns, [[maybe_unused]] size_t column_count) {
  inputs = columns;
  operations = (list){operation_bytes, operation_count};
  sources.length = rejections.length = written.length = 0;
  builder *outputs = ITEMS(builder, builders);
  size_t count = COUNT(builder, builders);
  for (size_t each = 0; each < count; each++) {
    outputs[each].validity.length = outputs[each].offsets.length = outputs[each].start = 0;
    if (!outputs[each].is_number) PUSH(uint32_t, outputs[each].offsets, 0);
  }
  for (place = 0; place < rows; place++) {
    decided = false;
    for (size_t each = 0; each < count; each++) outputs[each].set = false;
    const char *reason = rf_row();
    if (reason) PUSH(abi_rejection, rejections, place, keep_string(reason));
    else if (!decided) rf_emit();
  }
  for (size_t each = 0; each < count; each++) {
    const builder *out = &outputs[each];
    PUSH(abi_column, written, LIST(uint8_t, out->validity), LIST(uint32_t, out->offsets), {out->data.bytes, out->start});
  }
  static struct transformed { uint32_t is_error, has_sources; list sources, columns, rejected; } answer;
  answer = (struct transformed){0, 1, LIST(uint32_t, sources), LIST(abi_column, written), LIST(abi_rejection, rejections)};
  return &answer;
}

[[gnu::weak]] const char *rf_map_type(const rf_field *, rf_text, rf_text) {
  return nullptr;
}

API("map-type")
const void *map_type(const char *name, size_t name_length, const char *type, size_t type_length, int nullable, const char *native, size_t native_length,
                     const char *comment, size_t comment_length, const char *engine, size_t engine_length, const char *proposal, size_t proposal_length) {
  rf_field asked = {{name, name_length}, {type, type_length}, nullable, {native, native_length}, {comment, comment_length}};
  const char *chosen = rf_map_type(&asked, (rf_text){engine, engine_length}, (rf_text){proposal, proposal_length});
  static struct mapped { uint32_t is_error, has_type; rf_text type; } answer;
  answer = (struct mapped){0, chosen != nullptr, keep_string(chosen ? chosen : "")};
  return &answer;
}
