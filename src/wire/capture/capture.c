#include "spliced/wire/capture/capture.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static void add_no_header(struct text *out UNUSED)
{
}

static void add_payload(struct text *out, struct capture_flow *flow UNUSED,
                        const struct capture_event *event)
{
    if (capture_has_payload(event))
        text_add_bytes(out, event->bytes, (size_t)event->length);
}

const struct capture_format capture_raw = {add_no_header, add_payload};

void capture_join(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                  nanoseconds time, uint64_t seed)
{
    if (flow->kind == CAPTURE_ONE_WAY)
        return;
    struct capture_event event = {.kind = CAPTURE_OPEN, .time = time, .seed = seed};
    format->add_event(out, flow, &event);
    event.kind = CAPTURE_FINISH;
    for (event.sender = SIDE_CLIENT; event.sender <= SIDE_SERVER; event.sender++) {
        event.offset = flow->offsets[event.sender];
        if (flow->is_finished[event.sender])
            format->add_event(out, flow, &event);
    }
}

void capture_add(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                 const struct capture_event *event)
{
    uint64_t *offset = &flow->offsets[event->sender];
    uint64_t *datagrams = &flow->datagrams[event->sender];
    // Lost datagrams may be empty, so the offset alone does not show them.
    uint64_t lost = event->number - MIN(event->number, *datagrams);
    if (event->kind != CAPTURE_CLOSE && (event->offset > *offset || lost > 0)) {
        struct capture_event gap = {.kind = CAPTURE_GAP,
                                    .sender = event->sender,
                                    .time = event->time,
                                    .offset = *offset,
                                    .length = event->offset - *offset,
                                    .lost = lost};
        format->add_event(out, flow, &gap);
        *offset = event->offset;
        *datagrams += lost;
    }
    if (event->kind == CAPTURE_DATA && event->length > 0) {
        assert(event->length <= CAPTURE_DATA_LONGEST);
        format->add_event(out, flow, event);
        *offset += event->length;
    } else if (event->kind == CAPTURE_DATAGRAM) {
        assert(event->length <= CAPTURE_DATAGRAM_LONGEST);
        struct capture_event datagram = *event;
        datagram.lost = lost;
        format->add_event(out, flow, &datagram);
        *offset += event->length;
        ++*datagrams;
    } else if (event->kind == CAPTURE_FINISH && !flow->is_finished[event->sender]) {
        format->add_event(out, flow, event);
        flow->is_finished[event->sender] = true;
    } else if (event->kind == CAPTURE_CLOSE) {
        format->add_event(out, flow, event);
    }
}

// `key` has its space and its equals sign.
static void add_name(struct text *out, const char *key, const char *name)
{
    text_add(out, key);
    const char *end = name + strnlen(name, CAPTURE_NAME_LONGEST);
    for (const char *space; (space = memchr(name, ' ', (size_t)(end - name))); name = space + 1) {
        text_add_escaped(out, name, (size_t)(space - name));
        text_add(out, "\\x20");
    }
    text_add_escaped(out, name, (size_t)(end - name));
}

static void add_endpoint(struct text *out, const char *key, const struct endpoint *endpoint)
{
    text_printf(out, " %s=%s", key,
                endpoint->family == AF_UNIX ? "unix" : endpoint_text(endpoint).text);
}

void capture_describe_names(struct text *out, const struct capture_flow *flow)
{
    add_name(out, " listener=", flow->listener);
    add_name(out, " server=", flow->server);
}

static void describe_open(struct text *out, const struct capture_flow *flow)
{
    bool is_both = flow->is_taken[SIDE_CLIENT] && flow->is_taken[SIDE_SERVER];
    enum side only = flow->is_taken[SIDE_CLIENT] ? SIDE_CLIENT : SIDE_SERVER;
    text_printf(out, "open id=%" PRIu64, flow->id);
    capture_describe_names(out, flow);
    add_endpoint(out, "client", &flow->client);
    add_endpoint(out, "local", &flow->local);
    text_printf(out,
                " client_offset=%" PRIu64 " server_offset=%" PRIu64 " direction=%s first=%" PRIu64,
                flow->offsets[SIDE_CLIENT], flow->offsets[SIDE_SERVER],
                is_both ? "both" : side_word(only), flow->first);
    if (flow->kind != CAPTURE_STREAM)
        text_add(out, " transport=udp");
}

// Describes data, a datagram or a gap.
static void describe_range(struct text *out, const struct capture_flow *flow,
                           const struct capture_event *event)
{
    const char *word = event->kind == CAPTURE_GAP ? "gap" : "data";
    const char *sender = side_word(event->sender);
    if (flow->kind == CAPTURE_ONE_WAY) {
        text_add(out, word);
        capture_describe_names(out, flow);
        add_endpoint(out, "client", &flow->client);
        text_printf(out, " sender=%s length=%" PRIu64, sender, event->length);
    } else {
        text_printf(out, "%s id=%" PRIu64 " sender=%s offset=%" PRIu64 " length=%" PRIu64, word,
                    flow->id, sender, event->offset, event->length);
    }
    if (event->kind == CAPTURE_GAP && flow->kind != CAPTURE_STREAM)
        text_printf(out, " datagrams=%" PRIu64, event->lost);
}

void capture_describe(struct text *out, const struct capture_flow *flow,
                      const struct capture_event *event)
{
    static const char *const resets[] = {[CAPTURE_RESET_NONE] = "none",
                                         [CAPTURE_RESET_CLIENT] = "client",
                                         [CAPTURE_RESET_SERVER] = "server",
                                         [CAPTURE_RESET_PROXY] = "proxy"};
    switch (event->kind) {
    case CAPTURE_OPEN:
        describe_open(out, flow);
        break;
    case CAPTURE_DATA:
    case CAPTURE_DATAGRAM:
    case CAPTURE_GAP:
        describe_range(out, flow, event);
        break;
    case CAPTURE_FINISH:
        text_printf(out, "finish id=%" PRIu64 " sender=%s offset=%" PRIu64, flow->id,
                    side_word(event->sender), event->offset);
        break;
    case CAPTURE_CLOSE:
        text_printf(out, "close id=%" PRIu64, flow->id);
        add_name(out, " reason=", event->reason);
        if (flow->kind == CAPTURE_STREAM)
            text_printf(out, " reset=%s", resets[event->reset]);
        text_printf(out, " client_bytes=%" PRIu64 " server_bytes=%" PRIu64,
                    event->relayed[SIDE_CLIENT], event->relayed[SIDE_SERVER]);
        break;
    }
}
