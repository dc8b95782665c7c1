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
    if (event->kind == CAPTURE_DATA)
        text_add_bytes(out, event->bytes, (size_t)event->length);
}

const struct capture_format capture_raw = {add_no_header, add_payload};

void capture_join(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                  nanoseconds time, uint64_t seed)
{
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
    if (event->kind != CAPTURE_CLOSE && event->offset > *offset) {
        struct capture_event gap = {.kind = CAPTURE_GAP,
                                    .sender = event->sender,
                                    .time = event->time,
                                    .offset = *offset,
                                    .length = event->offset - *offset};
        format->add_event(out, flow, &gap);
        *offset = event->offset;
    }
    if (event->kind == CAPTURE_DATA && event->length > 0) {
        assert(event->length <= CAPTURE_DATA_LONGEST);
        format->add_event(out, flow, event);
        *offset += event->length;
    } else if (event->kind == CAPTURE_FINISH && !flow->is_finished[event->sender]) {
        format->add_event(out, flow, event);
        flow->is_finished[event->sender] = true;
    } else if (event->kind == CAPTURE_CLOSE) {
        format->add_event(out, flow, event);
    }
}

static void add_name(struct text *out, const char *key, const char *name)
{
    text_printf(out, " %s=", key);
    for (size_t i = 0; name[i] && i < CAPTURE_NAME_LONGEST; i++) {
        if (name[i] == ' ')
            text_add(out, "\\x20");
        else
            text_add_escaped(out, &name[i], 1);
    }
}

static void add_endpoint(struct text *out, const char *key, const struct endpoint *endpoint)
{
    text_printf(out, " %s=%s", key,
                endpoint->family == AF_UNIX ? "unix" : endpoint_text(endpoint).text);
}

static void describe_open(struct text *out, const struct capture_flow *flow)
{
    bool is_both = flow->is_taken[SIDE_CLIENT] && flow->is_taken[SIDE_SERVER];
    enum side only = flow->is_taken[SIDE_CLIENT] ? SIDE_CLIENT : SIDE_SERVER;
    text_printf(out, "open id=%" PRIu64, flow->id);
    add_name(out, "listener", flow->listener);
    add_name(out, "server", flow->server);
    add_endpoint(out, "client", &flow->client);
    add_endpoint(out, "local", &flow->local);
    text_printf(out,
                " client_offset=%" PRIu64 " server_offset=%" PRIu64 " direction=%s first=%" PRIu64,
                flow->offsets[SIDE_CLIENT], flow->offsets[SIDE_SERVER],
                is_both ? "both" : side_word(only), flow->first);
}

void capture_describe(struct text *out, const struct capture_flow *flow,
                      const struct capture_event *event)
{
    static const char *const resets[] = {[CAPTURE_RESET_NONE] = "none",
                                         [CAPTURE_RESET_CLIENT] = "client",
                                         [CAPTURE_RESET_SERVER] = "server",
                                         [CAPTURE_RESET_PROXY] = "proxy"};
    const char *sender = side_word(event->sender);
    switch (event->kind) {
    case CAPTURE_OPEN:
        describe_open(out, flow);
        break;
    case CAPTURE_DATA:
    case CAPTURE_GAP:
        text_printf(out, "%s id=%" PRIu64 " sender=%s offset=%" PRIu64 " length=%" PRIu64,
                    event->kind == CAPTURE_GAP ? "gap" : "data", flow->id, sender, event->offset,
                    event->length);
        break;
    case CAPTURE_FINISH:
        text_printf(out, "finish id=%" PRIu64 " sender=%s offset=%" PRIu64, flow->id, sender,
                    event->offset);
        break;
    case CAPTURE_CLOSE:
        text_printf(out, "close id=%" PRIu64, flow->id);
        add_name(out, "reason", event->reason);
        text_printf(out, " reset=%s client_bytes=%" PRIu64 " server_bytes=%" PRIu64,
                    resets[event->reset], event->relayed[SIDE_CLIENT], event->relayed[SIDE_SERVER]);
        break;
    }
}
