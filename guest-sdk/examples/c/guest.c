// Masks email addresses, as in Ann.Lee@Example.com to a******@example.com, and leaves out minors.

#include <stdlib.h>

#include "sdk/rowferry_guest.h"

static rf_column email, age;
static int64_t min_age;

// Called once for each table. Only the columns named here reach the guest.
const char *rf_declare([[maybe_unused]] const rf_table *table) {
  email = rf_edit(rf_config("email", "email"), RF_TEXT);
  age = rf_read(rf_config("age", "age"), RF_INT);
  min_age = strtoll(rf_config("min_age", "18"), nullptr, 10);
  rf_filter();
  return nullptr;
}

// Called for each row. A getter gives false for NULL, and returning a reason rejects the row.
const char *rf_row() {
  int64_t years;
  rf_text address;
  if (rf_get_int(age, &years) && years < min_age) {
    rf_skip();
  } else if (rf_get_text(email, &address)) {
    char *masked = rf_write(email, address.length);
    size_t length = 0, letters = 0;
    bool in_name = true;
    for (size_t place = 0; place < address.length; place++) {
      char byte = address.data[place];
      bool starts_letter = (byte & 0xC0) != 0x80;
      in_name = in_name && byte != '@';
      letters += starts_letter;
      if (!in_name || letters == 1) masked[length++] = byte >= 'A' && byte <= 'Z' ? (char)(byte + 32) : byte;
      else if (starts_letter) masked[length++] = '*';
    }
    rf_shorten(email, length);
  }
  return nullptr;
}
