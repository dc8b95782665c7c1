#include "decode/postgres_parameters.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "decode/protocol.h"
#include "decode/sql.h"

#define MAX_BINARY_SHOWN 32
#define SECONDS_UNTIL_2000 946684800
#define MICROSECONDS 1000000

enum type_oid {
    OID_BOOL = 16,
    OID_NAME = 19,
    OID_INT8 = 20,
    OID_INT2 = 21,
    OID_INT4 = 23,
    OID_TEXT = 25,
    OID_OID = 26,
    OID_JSON = 114,
    OID_FLOAT4 = 700,
    OID_FLOAT8 = 701,
    OID_BPCHAR = 1042,
    OID_VARCHAR = 1043,
    OID_DATE = 1082,
    OID_TIMESTAMP = 1114,
    OID_TIMESTAMPTZ = 1184,
    OID_UUID = 2950,
    OID_JSONB = 3802,
};

static void add(struct text *text, const char *string)
{
    request_text_add(text, string, strlen(string));
}

static void add_quoted(struct text *text, struct bytes value)
{
    add(text, "'");
    for (const char *quote; (quote = memchr(value.data, '\'', value.length));) {
        size_t length = (size_t)(quote + 1 - value.data);
        request_text_add(text, value.data, length);
        add(text, "'");
        value = (struct bytes){quote + 1, value.length - length};
    }
    request_text_add(text, value.data, value.length);
    add(text, "'");
}

static void add_hex(struct text *text, struct bytes value, bool is_uuid)
{
    add(text, is_uuid ? "'" : "'\\x");
    for (size_t i = 0; i < MIN(value.length, MAX_BINARY_SHOWN); i++) {
        char digits[3];
        if (is_uuid && i >= 4 && i <= 10 && i % 2 == 0)
            add(text, "-");
        snprintf(digits, sizeof(digits), "%02x", (uint8_t)value.data[i]);
        add(text, digits);
    }
    add(text, value.length > MAX_BINARY_SHOWN ? "...'" : "'");
}

static void format_time(char *shown, size_t size, uint64_t type, int64_t number)
{
    int64_t fraction = (number % MICROSECONDS + MICROSECONDS) % MICROSECONDS;
    int64_t seconds =
        SECONDS_UNTIL_2000 +
        (type == OID_DATE ? number * 86400 : number / MICROSECONDS - (number % MICROSECONDS < 0));
    struct tm parts;
    time_t narrowed = (time_t)seconds;
    if (narrowed != seconds || !gmtime_r(&narrowed, &parts))
        return;
    if (type == OID_DATE) {
        strftime(shown, size, "'%Y-%m-%d'", &parts);
        return;
    }
    size_t length = strftime(shown, size, "'%Y-%m-%d %H:%M:%S", &parts);
    snprintf(shown + length, size - length, ".%06" PRId64 "%s'", fraction,
             type == OID_TIMESTAMPTZ ? "+00" : "");
}

// Leaves `shown` empty unless the value is of a known type with a fixed size.
static void format_fixed(char *shown, size_t size, uint64_t type, struct bytes value)
{
    uint64_t bits = big_endian(value);
    union {
        uint64_t bits;
        double real;
    } wide = {bits};
    union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)bits};
    size_t length = value.length;
    int64_t number = length == 2 ? (int16_t)bits : length == 4 ? (int32_t)bits : (int64_t)bits;
    if (type == OID_BOOL && length == 1)
        snprintf(shown, size, "%s", bits ? "true" : "false");
    else if ((type == OID_INT2 && length == 2) || (type == OID_INT4 && length == 4) ||
             (type == OID_INT8 && length == 8))
        snprintf(shown, size, "%" PRId64, number);
    else if (type == OID_OID && length == 4)
        snprintf(shown, size, "%" PRIu64, bits);
    else if (type == OID_FLOAT4 && length == 4)
        snprintf(shown, size, "%.7g", (double)narrow.real);
    else if (type == OID_FLOAT8 && length == 8)
        snprintf(shown, size, "%.15g", wide.real);
    else if ((type == OID_DATE && length == 4) ||
             ((type == OID_TIMESTAMP || type == OID_TIMESTAMPTZ) && length == 8))
        format_time(shown, size, type, number);
}

static void add_binary(struct text *text, uint64_t type, struct bytes value)
{
    char shown[64] = "";
    format_fixed(shown, sizeof(shown), type, value);
    if (*shown)
        add(text, shown);
    else if (type == OID_TEXT || type == OID_VARCHAR || type == OID_BPCHAR || type == OID_NAME ||
             type == OID_JSON)
        add_quoted(text, value);
    else if (type == OID_JSONB && value.length) // after its version
        add_quoted(text, (struct bytes){value.data + 1, value.length - 1});
    else
        add_hex(text, value, type == OID_UUID && value.length == 16);
}

void pg_describe_parameters(struct pg_fields fields, struct bytes types, struct text *text)
{
    struct bytes formats = pg_take_bytes(&fields, 2 * (size_t)pg_take_number(&fields, 2));
    struct pg_fields type_fields = {.rest = types};
    unsigned count = (unsigned)pg_take_number(&fields, 2);
    for (unsigned i = 0; i < count && text->length <= MAX_REQUEST_TEXT; i++) {
        uint32_t type = pg_take_number(&type_fields, 4), size = pg_take_number(&fields, 4);
        struct bytes value = pg_take_bytes(&fields, size == UINT32_MAX ? 0 : size);
        // A single format code stands for all.
        size_t format_at = formats.length == 2 ? 1 : 2 * (size_t)i + 1;
        char label[24];
        snprintf(label, sizeof(label), "%s$%u = ", i ? ", " : "", i + 1);
        add(text, label);
        if (fields.is_short) {
            add(text, "...");
            return;
        }
        if (size == UINT32_MAX)
            add(text, "NULL");
        else if (sql_mentions_secret(value))
            add(text, "'***'");
        else if (format_at < formats.length && formats.data[format_at])
            add_binary(text, type, value);
        else
            add_quoted(text, value);
    }
}
