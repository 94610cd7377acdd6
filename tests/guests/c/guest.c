// See ../README.md.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sdk/rowferry_guest.h"

static rf_column echoed[64], tags, place, word, note;
static rf_kind kinds[64];
static size_t echo_count;
static char table_name[64];

const char *rf_declare(const rf_table *table) {
  snprintf(table_name, sizeof table_name, "%.*s", (int)table->name.length, table->name.data);
  if (!strcmp(rf_config("mode", ""), "echo")) {
    for (; echo_count < table->field_count; echo_count++) {
      const rf_field *field = &table->fields[echo_count];
      char *name = strndup(field->name.data, field->name.length);
      kinds[echo_count] = rf_equals(field->type, "int64")     ? RF_INT
                          : rf_equals(field->type, "float64") ? RF_FLOAT
                          : rf_equals(field->type, "bytes")   ? RF_BYTES
                                                              : RF_TEXT;
      echoed[echo_count] = rf_edit(name, kinds[echo_count]);
      free(name);
    }
    return nullptr;
  }
  tags = rf_read("tags", RF_TEXT);
  rf_drop("tags");
  place = rf_fan_out("place", "int32", RF_INT);
  word = rf_add("word", "text", RF_TEXT);
  note = rf_add("note", "text", RF_TEXT);
  return nullptr;
}

const char *rf_row() {
  for (size_t each = 0; each < echo_count; each++) {
    int64_t whole;
    double real;
    if (kinds[each] == RF_INT && rf_get_int(echoed[each], &whole)) rf_set_int(echoed[each], whole);
    if (kinds[each] == RF_FLOAT && rf_get_float(echoed[each], &real)) rf_set_float(echoed[each], real);
  }
  if (echo_count) return nullptr;
  rf_skip();
  rf_text rest;
  if (!rf_get_text(tags, &rest)) return nullptr;
  static const char *const operations[] = {"copy", "insert", "update", "delete"};
  for (int64_t number = 0; rest.length; number++) {
    const char *space = memchr(rest.data, ' ', rest.length);
    rf_text tag = {rest.data, space ? (size_t)(space - rest.data) : rest.length};
    if (rf_equals(tag, "bad")) return "a bad tag";
    rf_set_int(place, number);
    rf_set_text(word, tag);
    rf_shorten(note, (size_t)snprintf(rf_write(note, 80), 80, "%s %s", table_name, operations[rf_row_operation()]));
    rf_emit();
    size_t used = tag.length + (space != nullptr);
    rest = (rf_text){rest.data + used, rest.length - used};
  }
  return nullptr;
}

const char *rf_map_type(const rf_field *field, rf_text target_engine, rf_text proposal) {
  (void)target_engine, (void)proposal;
  return rf_equals(field->name, "n") ? "bigint" : nullptr;
}
