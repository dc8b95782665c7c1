#include "spliced/wire/carrier.h"

#include <arpa/inet.h>
#include <limits.h>

#include "spliced/base/units.h"

void carrier_begin(struct carrier *carrier, const char *kind)
{
    if (carrier->out)
        text_add(carrier->out, kind);
}

void carrier_end(struct carrier *carrier)
{
    carrier->group = NULL;
    if (carrier->out)
        text_add(carrier->out, "\n");
}

void carrier_refuse(struct carrier *carrier, const char *key)
{
    if (!carrier->bad_key)
        carrier->bad_key = key;
}

// Traffic waits while thousands of records are written, and printf would take most of that time.
static void add_digits(struct text *out, uint64_t number)
{
    char digits[20];
    size_t start = sizeof(digits);
    do
        digits[--start] = (char)('0' + number % 10);
    while (number /= 10);
    text_add_bytes(out, digits + start, sizeof(digits) - start);
}

static void add_key(struct carrier *carrier, const char *key)
{
    text_add(carrier->out, " ");
    if (carrier->group) {
        text_add(carrier->out, carrier->group);
        text_add(carrier->out, ".");
    }
    text_add(carrier->out, key);
}

static void put_number(struct carrier *carrier, const char *key, uint64_t number)
{
    add_key(carrier, key);
    text_add(carrier->out, "=");
    add_digits(carrier->out, number);
}

static void put_bytes(struct carrier *carrier, const char *key, struct bytes value)
{
    size_t plain = 0;
    while (plain < value.length && value.data[plain] > ' ' && value.data[plain] <= '~')
        plain++;
    add_key(carrier, key);
    if (plain < value.length) {
        text_add(carrier->out, ":");
        add_digits(carrier->out, value.length);
    }
    text_add(carrier->out, "=");
    text_add_bytes(carrier->out, value.data, value.length);
}

static bool is_key(const char *whole, const char *group, const char *key)
{
    for (const char *at = group; at && *at; at++)
        if (*whole++ != *at)
            return false;
    return (!group || *whole++ == '.') && strcmp(whole, key) == 0;
}

// NULL if it is absent.
static const struct bytes *find(const struct carrier *carrier, const char *key)
{
    uint8_t mark = state_key_mark(key);
    if (!(carrier->record->marks & (uint64_t)1 << mark))
        return NULL;
    for (size_t i = 0; i < carrier->record->field_count; i++) {
        struct state_field *field = &carrier->record->fields[i];
        if (field->mark == mark && !field->was_read && is_key(field->key, carrier->group, key)) {
            field->was_read = true;
            return &field->value;
        }
    }
    return NULL;
}

static uint64_t carry_unless(struct carrier *carrier, const char *key, uint64_t value,
                             uint64_t most, uint64_t absent)
{
    if (!carrier_is_loading(carrier)) {
        if (value != absent)
            put_number(carrier, key, value);
        return value;
    }
    const struct bytes *digits = find(carrier, key);
    if (digits && number_parse(digits->data, most, &value) == 0)
        return value;
    if (digits)
        carrier_refuse(carrier, key);
    return absent;
}

uint64_t carry_number(struct carrier *carrier, const char *key, uint64_t value, uint64_t most)
{
    return carry_unless(carrier, key, value, most, 0);
}

bool carry_flag(struct carrier *carrier, const char *key, bool value)
{
    return carry_number(carrier, key, value, 1);
}

unsigned carry_word(struct carrier *carrier, const char *key, unsigned value,
                    const char *(*word_of)(unsigned), unsigned count, unsigned unknown)
{
    const char *word = value && !carrier_is_loading(carrier) ? word_of(value) : NULL;
    carry_string(carrier, key, &word);
    if (!carrier_is_loading(carrier))
        return value;
    for (unsigned i = 0; i < count; i++)
        if (!word || strcmp(word, word_of(i)) == 0)
            return i;
    return unknown;
}

void carry_count(struct carrier *carrier, const char *key, uint64_t *count)
{
    *count = carry_number(carrier, key, *count, UINT64_MAX);
}

void carry_unsigned(struct carrier *carrier, const char *key, unsigned *value)
{
    *value = (unsigned)carry_number(carrier, key, *value, UINT_MAX);
}

void carry_time(struct carrier *carrier, const char *key, nanoseconds *time)
{
    *time = (nanoseconds)carry_number(carrier, key, (uint64_t)MAX(*time, 0), DURATION_OFF);
}

void carry_timeout(struct carrier *carrier, const char *key, nanoseconds *timeout)
{
    *timeout =
        (nanoseconds)carry_unless(carrier, key, (uint64_t)*timeout, DURATION_OFF, DURATION_OFF);
}

void carry_descriptor(struct carrier *carrier, const char *key, int *fd)
{
    uint64_t number =
        carry_unless(carrier, key, *fd < 0 ? UINT64_MAX : (uint64_t)*fd, INT_MAX, UINT64_MAX);
    *fd = number == UINT64_MAX ? -1 : (int)number;
    if (*fd >= 0 && carrier->descriptors)
        text_add_bytes(carrier->descriptors, fd, sizeof(*fd));
}

void carry_bytes(struct carrier *carrier, const char *key, struct bytes *bytes)
{
    if (carrier_is_loading(carrier)) {
        const struct bytes *found = find(carrier, key);
        *bytes = found ? *found : (struct bytes){0};
    } else if (bytes->length) {
        put_bytes(carrier, key, *bytes);
    }
}

void carry_string(struct carrier *carrier, const char *key, const char **string)
{
    struct bytes bytes = {0};
    if (!carrier_is_loading(carrier) && *string)
        bytes = (struct bytes){*string, strlen(*string)};
    carry_bytes(carrier, key, &bytes);
    if (carrier_is_loading(carrier))
        *string = bytes.length && bytes.data[0] ? bytes.data : NULL;
}

void carry_name(struct carrier *carrier, const char *key, const char **name)
{
    carry_string(carrier, key, name);
    if (*name)
        return;
    carrier_refuse(carrier, key);
    *name = "";
}

static bool parse_endpoint(const char *word, struct endpoint *endpoint)
{
    if (strcmp(word, "unix") == 0) {
        endpoint->family = AF_UNIX;
        return true;
    }
    const char *colon = strrchr(word, ':');
    bool is_v6 = word[0] == '[';
    char ip[INET6_ADDRSTRLEN] = "";
    uint64_t port;
    if (!colon || colon - word < 2 || (size_t)(colon - word) >= sizeof(ip) ||
        number_parse(colon + 1, UINT16_MAX, &port) < 0)
        return false;
    memcpy(ip, word + is_v6, (size_t)(colon - word) - (is_v6 ? 2 : 0));
    struct address address = address_wildcard(is_v6 ? AF_INET6 : AF_INET, (uint16_t)port);
    if (inet_pton(address.any.sa_family, ip,
                  is_v6 ? (void *)&address.v6.sin6_addr : (void *)&address.v4.sin_addr) != 1)
        return false;
    *endpoint = endpoint_of(&address);
    return true;
}

void carry_endpoint(struct carrier *carrier, const char *key, struct endpoint *endpoint)
{
    struct address_text text;
    const char *word = NULL;
    if (!carrier_is_loading(carrier) && endpoint->family != AF_UNSPEC) {
        text = endpoint_text(endpoint);
        word = text.text;
    }
    carry_string(carrier, key, &word);
    if (!carrier_is_loading(carrier))
        return;
    *endpoint = (struct endpoint){.family = AF_UNSPEC};
    if (word && !parse_endpoint(word, endpoint))
        carrier_refuse(carrier, key);
}

void carry_address(struct carrier *carrier, const char *key, struct address *address)
{
    struct address_text text = {""};
    if (!carrier_is_loading(carrier))
        text = address_text(address);
    const char *word = text.text;
    carry_name(carrier, key, &word);
    if (!carrier_is_loading(carrier))
        return;
    struct address_spec spec;
    struct failure ignored;
    if (address_spec_parse(word, NULL, &spec, &ignored) == 0 &&
        (spec.kind == ADDRESS_IP || spec.kind == ADDRESS_UNIX))
        *address = spec.address;
    else
        carrier_refuse(carrier, key);
}
