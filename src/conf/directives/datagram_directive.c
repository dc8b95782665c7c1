// `datagrams`, and the share of `coalesce` that UDP and streams each get.
#include "conf/directives/directives.h"

#include <errno.h>

#define IN_LINE(member) VALUE_AT(struct datagram_line, values.member)

static int parse_responses(const struct value_input *input, void *value, struct failure *failure)
{
    if (strcmp(input->word->text, "0") == 0)
        return failure_set(failure, -EINVAL,
                           "for a protocol with no responses, write \"datagrams one-way\"");
    return number_type.parse(input, value, failure);
}

static void print_responses(const struct field *field, const void *value, struct text *out)
{
    number_type.print(field, value, out);
}

static const struct value_type responses_type = {"a number", parse_responses, print_responses,
                                                 false};

// clang-format off

static const struct field datagram_fields[] = {
    {"mode", FIELD_WORD, IN_LINE(mode), CHOICES("session", "request", "one-way")},
    {"idle-timeout", FIELD_OPTION, IN_LINE(timeout), TIMEOUT, .preset = "2m",
        .kinds = KIND(DATAGRAMS_SESSION)},
    {"responses", FIELD_OPTION, IN_LINE(responses), .type = &responses_type, .min = 1,
        .max = UINT16_MAX, .preset = "1", .kinds = KIND(DATAGRAMS_REQUEST)},
    {"timeout", FIELD_OPTION, IN_LINE(timeout), TIMEOUT, .preset = "5s",
        .kinds = KIND(DATAGRAMS_REQUEST)},
    {0},
};

// clang-format on

static void finish_line(struct loader *loader, void *item)
{
    const struct datagram_line *line = item;
    if (item_has(line, "timeout") && line->values.timeout == DURATION_OFF)
        loader_error(loader, item_given(line, "timeout")->location,
                     "a request's timeout cannot be off, since a response may be lost");
}

const struct shape datagram_shape = {.fields = datagram_fields, .finish = finish_line};

// Only a listener with a udp: bind keeps the default line, and so prints it. After a rollback, a
// release without UDP must be able to read every other printed conf.
static struct datagram_conf add_default_line(struct loader *loader, const struct field *field,
                                             struct listen_conf *listener)
{
    struct datagram_line *line = arena_take(loader->kept, sizeof(*line));
    if (!line || !item_add_note(loader, line, &datagram_fields[0], listener->location))
        return (struct datagram_conf){0};
    item_complete(loader, field->name, &datagram_shape, line);
    if (listener->bind_kinds & BINDS_UDP &&
        item_add_note(loader, listener, field, listener->location)) {
        listener->datagram_line = line;
        listener->datagram_line_count = 1;
    }
    return line->values;
}

void datagrams_resolve(struct loader *loader, const struct field *field,
                       struct listen_conf *listener)
{
    nanoseconds coalesce = listener->datagrams.coalesce;
    listener->relay.coalesce = coalesce < MIN_STREAM_COALESCE ? DURATION_OFF : coalesce;
    listener->datagrams = listener->datagram_line ? listener->datagram_line->values
                                                  : add_default_line(loader, field, listener);
    // A listener without UDP must not print a short default as its own value.
    const struct conf_given *note = item_given(listener, "coalesce");
    bool is_for_others = note && note->is_inherited && !listen_may_serve_udp(listener);
    listener->datagrams.coalesce = is_for_others ? listener->relay.coalesce : coalesce;
}
