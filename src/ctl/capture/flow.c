#include "ctl/capture/flow.h"

#include <errno.h>

#include "spliced/wire/capture/comment.h"

#define MAX_BYTES_BETWEEN_FILES ((uint64_t)1 << 40)

uint64_t flow_open_offset(struct bytes comment, enum side side)
{
    return comment_number(comment, side == SIDE_CLIENT ? "client_offset" : "server_offset");
}

bool flow_is_continued_by(const struct flow *flow, struct bytes comment)
{
    bool is_same = flow->has_id && flow->id == comment_number(comment, "id");
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++)
        is_same &=
            flow_open_offset(comment, side) - flow->streams[side].offset <= MAX_BYTES_BETWEEN_FILES;
    return is_same;
}

int flow_read_open(struct flow *flow, struct bytes comment)
{
    flow->has_id = true;
    flow->id = comment_number(comment, "id");
    flow->first = comment_number(comment, "first");
    flow->listener = comment_name(comment, "listener");
    flow->server = comment_name(comment, "server");
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        struct flow_stream *stream = &flow->streams[side];
        bool is_client = side == SIDE_CLIENT;
        stream->start = flow_open_offset(comment, side);
        stream->offset = stream->start;
        stream->lacks_start = stream->start > 0;
        stream->is_left_out = comment_has(comment, "direction", is_client ? "server" : "client");
    }
    return flow->listener && flow->server ? 0 : -ENOMEM;
}

int flow_read_close(struct flow *flow, struct bytes comment)
{
    flow->streams[SIDE_CLIENT].relayed = comment_number(comment, "client_bytes");
    flow->streams[SIDE_SERVER].relayed = comment_number(comment, "server_bytes");
    if (flow->ending != FLOW_RESET)
        flow->ending = FLOW_CLOSED;
    flow->reason = comment_name(comment, "reason");
    return flow->reason ? 0 : -ENOMEM;
}

void flow_free_names(struct flow *flow)
{
    free(flow->listener);
    free(flow->server);
    free(flow->reason);
}
