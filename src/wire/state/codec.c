#include "spliced/wire/state/codec.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>

#include "spliced/base/units.h"

void codec_begin(struct state_codec *codec, const char *kind)
{
    if (codec->out)
        text_add(codec->out, kind);
}

void codec_end(struct state_codec *codec)
{
    codec->group = NULL;
    if (codec->out)
        text_add(codec->out, "\n");
}

void codec_refuse(struct state_codec *codec, const char *key)
{
    if (!codec->bad_key)
        codec->bad_key = key;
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

static void add_key(struct state_codec *codec, const char *key)
{
    text_add(codec->out, " ");
    if (codec->group) {
        text_add(codec->out, codec->group);
        text_add(codec->out, ".");
    }
    text_add(codec->out, key);
}

static void put_number(struct state_codec *codec, const char *key, uint64_t number)
{
    add_key(codec, key);
    text_add(codec->out, "=");
    add_digits(codec->out, number);
}

static void put_bytes(struct state_codec *codec, const char *key, struct bytes value)
{
    size_t plain = 0;
    while (plain < value.length && value.data[plain] > ' ' && value.data[plain] <= '~')
        plain++;
    add_key(codec, key);
    if (plain < value.length) {
        text_add(codec->out, ":");
        add_digits(codec->out, value.length);
    }
    text_add(codec->out, "=");
    text_add_bytes(codec->out, value.data, value.length);
}

static bool is_key(const char *whole, const char *group, const char *key)
{
    for (const char *at = group; at && *at; at++)
        if (*whole++ != *at)
            return false;
    return (!group || *whole++ == '.') && strcmp(whole, key) == 0;
}

// NULL if it is absent.
static const struct bytes *find(const struct state_codec *codec, const char *key)
{
    uint8_t key_hash = state_key_hash(key);
    if (!(codec->record->key_hashes & (uint64_t)1 << key_hash))
        return NULL;
    for (size_t i = 0; i < codec->record->field_count; i++) {
        struct state_field *field = &codec->record->fields[i];
        if (field->key_hash == key_hash && !field->was_read &&
            is_key(field->key, codec->group, key)) {
            field->was_read = true;
            return &field->value;
        }
    }
    return NULL;
}

// Like codec_number, but an absent field stands for `absent`.
static uint64_t codec_number_or(struct state_codec *codec, const char *key, uint64_t value,
                                uint64_t max, uint64_t absent)
{
    if (!codec_is_loading(codec)) {
        if (value != absent)
            put_number(codec, key, value);
        return value;
    }
    const struct bytes *digits = find(codec, key);
    if (digits && number_parse(digits->data, max, &value) == 0)
        return value;
    if (digits)
        codec_refuse(codec, key);
    return absent;
}

uint64_t codec_number(struct state_codec *codec, const char *key, uint64_t value, uint64_t max)
{
    return codec_number_or(codec, key, value, max, 0);
}

bool codec_flag(struct state_codec *codec, const char *key, bool value)
{
    return codec_number(codec, key, value, 1);
}

unsigned codec_word(struct state_codec *codec, const char *key, unsigned value,
                    const char *(*word_of)(unsigned), unsigned count, unsigned unknown)
{
    const char *word = value && !codec_is_loading(codec) ? word_of(value) : NULL;
    codec_string(codec, key, &word);
    if (!codec_is_loading(codec))
        return value;
    for (unsigned i = 0; i < count; i++)
        if (!word || strcmp(word, word_of(i)) == 0)
            return i;
    return unknown;
}

void codec_count(struct state_codec *codec, const char *key, uint64_t *count)
{
    *count = codec_number(codec, key, *count, UINT64_MAX);
}

void codec_unsigned(struct state_codec *codec, const char *key, unsigned *value)
{
    *value = (unsigned)codec_number(codec, key, *value, UINT_MAX);
}

void codec_time(struct state_codec *codec, const char *key, nanoseconds *time)
{
    *time = (nanoseconds)codec_number(codec, key, (uint64_t)MAX(*time, 0), DURATION_OFF);
}

void codec_timeout(struct state_codec *codec, const char *key, nanoseconds *timeout)
{
    *timeout =
        (nanoseconds)codec_number_or(codec, key, (uint64_t)*timeout, DURATION_OFF, DURATION_OFF);
}

void codec_descriptor(struct state_codec *codec, const char *key, int *fd)
{
    uint64_t number =
        codec_number_or(codec, key, *fd < 0 ? UINT64_MAX : (uint64_t)*fd, INT_MAX, UINT64_MAX);
    *fd = number == UINT64_MAX ? -1 : (int)number;
    if (*fd >= 0 && codec->descriptors)
        text_add_bytes(codec->descriptors, fd, sizeof(*fd));
}

void codec_bytes(struct state_codec *codec, const char *key, struct bytes *bytes)
{
    if (codec_is_loading(codec)) {
        const struct bytes *found = find(codec, key);
        *bytes = found ? *found : (struct bytes){0};
    } else if (bytes->length) {
        put_bytes(codec, key, *bytes);
    }
}

void codec_string(struct state_codec *codec, const char *key, const char **string)
{
    struct bytes bytes = {0};
    if (!codec_is_loading(codec) && *string)
        bytes = (struct bytes){*string, strlen(*string)};
    codec_bytes(codec, key, &bytes);
    if (codec_is_loading(codec))
        *string = bytes.length && bytes.data[0] ? bytes.data : NULL;
}

void codec_name(struct state_codec *codec, const char *key, const char **name)
{
    codec_string(codec, key, name);
    if (*name)
        return;
    codec_refuse(codec, key);
    *name = "";
}

static int parse_endpoint(const char *word, struct endpoint *endpoint)
{
    if (strcmp(word, "unix") == 0) {
        endpoint->family = AF_UNIX;
        return 0;
    }
    const char *colon = strrchr(word, ':');
    bool is_v6 = word[0] == '[';
    char ip[INET6_ADDRSTRLEN] = "";
    uint64_t port;
    if (!colon || colon - word < 2 || (size_t)(colon - word) >= sizeof(ip) ||
        number_parse(colon + 1, UINT16_MAX, &port) < 0)
        return -EINVAL;
    memcpy(ip, word + is_v6, (size_t)(colon - word) - (is_v6 ? 2 : 0));
    struct address address = address_wildcard(is_v6 ? AF_INET6 : AF_INET, (uint16_t)port);
    if (inet_pton(address.any.sa_family, ip,
                  is_v6 ? (void *)&address.v6.sin6_addr : (void *)&address.v4.sin_addr) != 1)
        return -EINVAL;
    *endpoint = endpoint_of(&address);
    return 0;
}

void codec_endpoint(struct state_codec *codec, const char *key, struct endpoint *endpoint)
{
    struct address_text text;
    const char *word = NULL;
    if (!codec_is_loading(codec) && endpoint->family != AF_UNSPEC) {
        text = endpoint_text(endpoint);
        word = text.text;
    }
    codec_string(codec, key, &word);
    if (!codec_is_loading(codec))
        return;
    *endpoint = (struct endpoint){.family = AF_UNSPEC};
    if (word && parse_endpoint(word, endpoint) < 0)
        codec_refuse(codec, key);
}

// The shift is part of the text, so that a release without shifts refuses the record.
void codec_shifted_address(struct state_codec *codec, const char *key, struct address *address,
                           struct port_shift *shift)
{
    struct address_text text = {""};
    if (!codec_is_loading(codec))
        text = address_shifted_text(address, *shift);
    const char *word = text.text;
    codec_name(codec, key, &word);
    if (!codec_is_loading(codec))
        return;
    struct address_spec spec;
    struct failure ignored;
    if (address_spec_parse_forms(word, NULL, PORTS_DIALLED, &spec, &ignored) < 0 ||
        (spec.kind != ADDRESS_IP && spec.kind != ADDRESS_UNIX)) {
        codec_refuse(codec, key);
        return;
    }
    *address = spec.address;
    *shift = spec.shift;
}

void codec_address(struct state_codec *codec, const char *key, struct address *address)
{
    struct port_shift shift = {0};
    codec_shifted_address(codec, key, address, &shift);
    if (shift.is_set)
        codec_refuse(codec, key);
}
