#include "spliced/relay/stream/extra.h"

#include <errno.h>

#include "relay/kernel/kernel_path.h"
#include "relay/stream/extra_state.h"
#include "relay/stream/file_source.h"

int relay_attach_file(struct relay_context *context, struct relay *relay, const char *path)
{
    struct relay_extra *extra = relay_need_extra(relay);
    if (extra)
        extra->file = file_source_new(context, relay, path);
    return extra && extra->file ? 0 : -ENOMEM;
}

int relay_attach_tls(struct relay *relay, enum side side, struct tls_session *session)
{
    if (!session || !relay_need_extra(relay)) {
        tls_session_free(session);
        return -ENOMEM;
    }
    relay->extra->tls[side] = session;
    return 0;
}

struct tls_session *relay_tls(const struct relay *relay, enum side side)
{
    return relay->extra ? relay->extra->tls[side] : NULL;
}

bool relay_is_in_kernel(const struct relay *relay)
{
    return relay->extra && relay->extra->kernel;
}

void relay_catch_up(struct relay *relay)
{
    for (enum side sender = SIDE_CLIENT; relay_is_in_kernel(relay) && sender <= SIDE_SERVER;
         sender++)
        kernel_path_catch_up(relay, sender);
}

void relay_prepare_to_observe(struct relay *relay)
{
    if (relay_is_in_kernel(relay))
        kernel_path_hold(relay);
}
