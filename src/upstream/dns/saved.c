#include "spliced/upstream/dns/saved.h"

#include <errno.h>

#include "upstream/dns/lookup.h"

struct saved_lookup {
    const char *name;
    bool is_service, is_settled, is_failing;
};

static void codec_host(struct state_codec *codec, const char *key, const char **name)
{
    codec_name(codec, key, name);
    if (strchr(*name, ':'))
        codec_refuse(codec, key);
}

static void codec_lookup(struct state_codec *codec, struct saved_lookup *saved)
{
    codec_host(codec, "name", &saved->name);
    saved->is_service = codec_flag(codec, "srv", saved->is_service);
    saved->is_settled = codec_flag(codec, "settled", saved->is_settled);
    saved->is_failing = codec_flag(codec, "failing", saved->is_failing);
}

static void codec_service_record(struct state_codec *codec, const char **target,
                                 struct service_record *record)
{
    codec_host(codec, "target", target);
    record->port = (uint16_t)codec_number(codec, "port", record->port, UINT16_MAX);
    record->priority = (uint16_t)codec_number(codec, "priority", record->priority, UINT16_MAX);
    record->weight = (uint16_t)codec_number(codec, "weight", record->weight, UINT16_MAX);
}

static void save_lookup(struct state_codec *codec, const struct lookup *lookup)
{
    codec_begin(codec, "lookup");
    codec_lookup(codec, &(struct saved_lookup){lookup_name(lookup), lookup->is_service,
                                               lookup->is_settled, lookup->is_failing});
    codec_end(codec);
    for (size_t i = 0; i < lookup->address_count; i++) {
        codec_begin(codec, "answer");
        codec_endpoint(codec, "address", &lookup->addresses[i]);
        codec_end(codec);
    }
    for (size_t i = 0; i < lookup->record_count; i++) {
        const char *target = lookup_name(lookup->records[i].target);
        codec_begin(codec, "srv");
        codec_service_record(codec, &target, &lookup->records[i]);
        codec_end(codec);
    }
}

void resolver_save(const struct resolver *resolver, struct state_codec *codec)
{
    list_for_each (struct lookup, lookup, resolver_lookups(resolver), entry.node)
        save_lookup(codec, lookup);
}

int lookup_load(struct resolver *resolver, struct state_codec *codec, struct lookup **loaded)
{
    struct saved_lookup saved = {0};
    codec_lookup(codec, &saved);
    if (codec->bad_key)
        return 0;
    struct lookup *lookup = *loaded = resolver_want(resolver, saved.name, saved.is_service);
    if (!lookup)
        return -ENOMEM;
    lookup->is_settled = saved.is_settled;
    lookup->is_failing = saved.is_failing;
    // The next sweep frees the lookup, unless the new conf wants it.
    resolver_unwant(lookup);
    return 0;
}

int lookup_load_address(struct lookup *lookup, struct state_codec *codec)
{
    struct endpoint address = {0};
    codec_endpoint(codec, "address", &address);
    if (!lookup || (address.family != AF_INET && address.family != AF_INET6))
        return -EINVAL;
    struct endpoint *addresses =
        array_with_room(lookup->addresses, lookup->address_count, sizeof(*addresses));
    if (!addresses)
        return -ENOMEM;
    lookup->addresses = addresses;
    addresses[lookup->address_count++] = address;
    return 0;
}

int lookup_load_service_record(struct lookup *lookup, struct state_codec *codec)
{
    const char *target = NULL;
    struct service_record record = {0};
    codec_service_record(codec, &target, &record);
    if (codec->bad_key || !lookup || !lookup->is_service)
        return -EINVAL;
    struct service_record *records =
        array_with_room(lookup->records, lookup->record_count, sizeof(*records));
    if (records)
        lookup->records = records;
    record.target = records ? resolver_want(lookup->resolver, target, false) : NULL;
    if (!record.target)
        return -ENOMEM;
    records[lookup->record_count++] = record;
    return 0;
}
