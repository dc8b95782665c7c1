// The order of the records of DNS lookups, upstreams and servers. Their owners in upstream/ define
// the fields. An `answer` or `srv` record belongs to the `lookup` before it, and a `server` record
// to the `upstream` before it.
#include "spliced/upgrade/records/records.h"
#include "spliced/upstream/dns/saved.h"
#include "spliced/upstream/saved.h"

void save_servers(struct proxy *proxy, struct state_codec *codec)
{
    resolver_save(proxy->upstreams.resolver, codec);
    upstream_set_save(&proxy->upstreams, codec);
}

int load_lookup(struct restore *restore, struct state_codec *codec)
{
    return lookup_load(restore->proxy->upstreams.resolver, codec, &restore->lookup);
}

int load_answer(struct restore *restore, struct state_codec *codec)
{
    return lookup_load_address(restore->lookup, codec);
}

int load_service_record(struct restore *restore, struct state_codec *codec)
{
    return lookup_load_service_record(restore->lookup, codec);
}

int load_upstream(struct restore *restore, struct state_codec *codec)
{
    // Each member has a record, which limits what a damaged state can make us allocate.
    return upstream_load(&restore->proxy->upstreams, codec, restore->state->record_count,
                         &restore->upstream);
}

int load_server(struct restore *restore, struct state_codec *codec)
{
    return server_load(restore->upstream, codec);
}
