#include "ctl/capture/flow.h"

#include <errno.h>

#include "spliced/wire/capture/comment.h"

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
        stream->start = comment_number(comment, is_client ? "client_offset" : "server_offset");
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
