#include "decode/mysql_parameters.h"

#include <float.h>
#include <stdio.h>

#include "decode/protocol.h"
#include "decode/sql.h"

enum {
    TYPE_DECIMAL = 0,
    TYPE_TINY = 1,
    TYPE_SHORT = 2,
    TYPE_LONG = 3,
    TYPE_FLOAT = 4,
    TYPE_DOUBLE = 5,
    TYPE_NULL = 6,
    TYPE_TIMESTAMP = 7,
    TYPE_LONGLONG = 8,
    TYPE_INT24 = 9,
    TYPE_DATE = 10,
    TYPE_TIME = 11,
    TYPE_DATETIME = 12,
    TYPE_YEAR = 13,
    TYPE_NEWDECIMAL = 246,
};

#define FLAG_UNSIGNED 0x80

static void add(struct text *shown, const char *string)
{
    request_text_add(shown, string, strlen(string));
}

// Most values are integers, and printf would take most of the time.
static void add_number(struct text *shown, uint64_t number)
{
    char digits[20];
    size_t start = sizeof(digits);
    do {
        digits[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    request_text_add(shown, digits + start, sizeof(digits) - start);
}

static void show_integer(struct mysql_fields *fields, size_t size, bool is_unsigned,
                         struct text *shown)
{
    uint64_t value = mysql_take_integer(fields, size), sign = UINT64_C(1) << (8 * size - 1);
    if (fields->is_short)
        return;
    if (!is_unsigned && value & sign) {
        add(shown, "-");
        value = sign - (value - sign);
    }
    add_number(shown, value);
}

static void show_real(struct mysql_fields *fields, size_t size, struct text *shown)
{
    uint64_t bits = mysql_take_integer(fields, size);
    uint32_t narrow_bits = (uint32_t)bits;
    double wide;
    float narrow;
    memcpy(&wide, &bits, sizeof(wide));
    memcpy(&narrow, &narrow_bits, sizeof(narrow));
    char number[32];
    if (size == sizeof(wide))
        snprintf(number, sizeof(number), "%.*g", DBL_DIG, wide);
    else
        snprintf(number, sizeof(number), "%.*g", FLT_DIG, (double)narrow);
    if (!fields->is_short)
        add(shown, number);
}

// Fields that are zero may be left off the end.
static void show_time(struct mysql_fields *fields, uint8_t type, struct text *shown)
{
    struct mysql_fields value = {.rest = mysql_take(fields, mysql_take_integer(fields, 1))};
    if (fields->is_short)
        return;
    char part[48];
    uint64_t hours = 0;
    if (type == TYPE_TIME) {
        add(shown, mysql_take_integer(&value, 1) ? "'-" : "'");
        hours = 24 * mysql_take_integer(&value, 4);
    } else {
        unsigned date = (unsigned)mysql_take_integer(&value, 4);
        snprintf(part, sizeof(part), "'%04u-%02u-%02u%s", date & 0xffff, date >> 16 & 0xff,
                 date >> 24, type == TYPE_DATE ? "'" : " ");
        add(shown, part);
        if (type == TYPE_DATE)
            return;
    }
    unsigned clock = (unsigned)mysql_take_integer(&value, 3);
    unsigned microseconds = (unsigned)mysql_take_integer(&value, 4);
    snprintf(part, sizeof(part), "%02llu:%02u:%02u", (unsigned long long)hours + (clock & 0xff),
             clock >> 8 & 0xff, clock >> 16);
    add(shown, part);
    snprintf(part, sizeof(part), ".%06u'", microseconds);
    add(shown, microseconds ? part : "'");
}

static void show_string(struct mysql_fields *fields, const char *quote, struct text *shown)
{
    struct mysql_fields value = {.rest = mysql_take(fields, mysql_take_length(fields))};
    if (sql_mentions_secret(value.rest)) {
        add(shown, "'***'");
        return;
    }
    add(shown, quote);
    while (value.rest.length && shown->length <= MAX_REQUEST_TEXT) {
        const char *mark = memchr(value.rest.data, '\'', value.rest.length);
        struct bytes part =
            mysql_take(&value, mark ? (size_t)(mark - value.rest.data) + 1 : value.rest.length);
        request_text_add(shown, part.data, part.length);
        if (mark)
            add(shown, "'");
    }
    if (!fields->is_short)
        add(shown, quote);
}

static void show_value(struct mysql_parameter parameter, struct mysql_fields *fields,
                       struct text *shown)
{
    switch (parameter.type) {
    case TYPE_NULL:
        add(shown, "NULL");
        break;
    case TYPE_TINY:
        show_integer(fields, 1, parameter.is_unsigned, shown);
        break;
    case TYPE_SHORT:
    case TYPE_YEAR:
        show_integer(fields, 2, parameter.is_unsigned, shown);
        break;
    case TYPE_LONG:
    case TYPE_INT24:
        show_integer(fields, 4, parameter.is_unsigned, shown);
        break;
    case TYPE_LONGLONG:
        show_integer(fields, 8, parameter.is_unsigned, shown);
        break;
    case TYPE_FLOAT:
        show_real(fields, sizeof(float), shown);
        break;
    case TYPE_DOUBLE:
        show_real(fields, sizeof(double), shown);
        break;
    case TYPE_TIMESTAMP:
    case TYPE_DATE:
    case TYPE_TIME:
    case TYPE_DATETIME:
        show_time(fields, parameter.type, shown);
        break;
    case TYPE_DECIMAL:
    case TYPE_NEWDECIMAL:
        show_string(fields, "", shown);
        break;
    default:
        show_string(fields, "'", shown);
    }
}

static void show_name(size_t index, struct bytes name, struct text *shown)
{
    if (index)
        add(shown, ", ");
    if (name.length) {
        request_text_add(shown, name.data, name.length);
    } else {
        add(shown, "$");
        add_number(shown, index + 1);
    }
    add(shown, " = ");
}

// Returns the name, if there is one.
static struct bytes take_type(struct mysql_fields *fields, bool has_name,
                              struct mysql_parameter *parameter)
{
    parameter->type = (uint8_t)mysql_take_integer(fields, 1);
    parameter->is_unsigned = mysql_take_integer(fields, 1) & FLAG_UNSIGNED;
    return mysql_take(fields, has_name ? mysql_take_length(fields) : 0);
}

static void take_types(struct mysql_parameters *parameters, uint64_t count, bool has_names,
                       struct mysql_fields *fields)
{
    struct mysql_parameter attribute;
    for (size_t i = 0; i < count && !fields->is_short; i++)
        take_type(fields, has_names, i < parameters->count ? &parameters->each[i] : &attribute);
    parameters->has_types = !fields->is_short;
}

bool mysql_show_parameters(struct mysql_parameters *parameters, uint64_t count, bool has_names,
                           struct mysql_fields *fields, struct text *shown)
{
    if (count < parameters->count || count > UINT16_MAX)
        return false;
    if (count == 0)
        return true;
    struct bytes nulls = mysql_take(fields, (count + 7) / 8);
    uint64_t sends_types = mysql_take_integer(fields, 1);
    struct mysql_fields types = *fields;
    if (sends_types > 1)
        return false;
    if (sends_types || fields->is_short)
        take_types(parameters, count, has_names, fields);
    if (fields->is_short)
        return true;
    if (!sends_types && (!parameters->has_types || count > parameters->count))
        return false;
    for (size_t i = 0; i < count && !fields->is_short; i++) {
        struct mysql_parameter parameter = {0};
        if (i < parameters->count)
            parameter = parameters->each[i];
        show_name(i, sends_types ? take_type(&types, has_names, &parameter) : (struct bytes){0},
                  shown);
        if (parameter.has_long_data)
            add(shown, "(long data)");
        else if ((uint8_t)nulls.data[i / 8] >> i % 8 & 1)
            add(shown, "NULL");
        else
            show_value(parameter, fields, shown);
    }
    return true;
}

bool mysql_show_bulk(struct mysql_parameters *parameters, bool has_types,
                     struct mysql_fields *fields, struct text *shown)
{
    static const char *const indicators[] = {NULL, "NULL", "DEFAULT", "IGNORE", "IGNORE ROW"};
    if (has_types)
        take_types(parameters, parameters->count, false, fields);
    if (!parameters->has_types || parameters->count == 0)
        return false;
    for (size_t i = 0; fields->rest.length; i = (i + 1) % parameters->count) {
        uint64_t indicator = mysql_take_integer(fields, 1);
        if (indicator >= ARRAY_LENGTH(indicators))
            return false;
        if (i == 0 && shown->length)
            add(shown, "; ");
        show_name(i, (struct bytes){0}, shown);
        if (indicator)
            add(shown, indicators[indicator]);
        else
            show_value(parameters->each[i], fields, shown);
    }
    return true;
}
