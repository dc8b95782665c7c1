// Names that match the same certificate and the same route behave alike. So it is enough to try
// each pattern of the certificates and routes, and the empty name.
#include "proxy/client_cert_bypass_check.h"

#include <errno.h>

#include "spliced/conf/match/routing.h"

struct search {
    const struct listen_conf *conf;
    const struct tls_server *server;
    const char *name;                // the one being tried
    struct map verified, unverified; // from a target's name to a name that reaches it
    bool is_out_of_memory;
};

static void note_target(size_t number, void *argument)
{
    struct search *search = argument;
    const char *target = listen_target(search->conf, number)->name;
    struct map *reached =
        tls_server_verifies(search->server, search->name) ? &search->verified : &search->unverified;
    if (target && !map_get(reached, target))
        search->is_out_of_memory |= map_put(reached, target, (void *)search->name) < 0;
}

static void try_name(struct search *search, const char *name)
{
    search->name = name;
    routing_visit_targets(search->conf, name, note_target, search);
    if (!tls_server_verifies(search->server, name))
        note_target(TARGET_FALLBACK, search);
}

static void try_names(struct search *search, const struct map *patterns)
{
    for (size_t i = 0; i < patterns->capacity; i++)
        if (patterns->slots[i].key)
            try_name(search, patterns->slots[i].key);
}

static const struct certificate_conf *first_verifying_line(const struct listen_conf *conf)
{
    for (size_t i = 0; i < conf->certificate_count; i++)
        if (conf->certificates[i].client_authorities)
            return &conf->certificates[i];
    return NULL;
}

static void report_passthrough(const struct search *search, struct text *report)
{
    const struct listen_conf *conf = search->conf;
    for (size_t i = 0; i < conf->route_target_count; i++) {
        const struct route_conf *route = conf->route_targets[i].passthrough;
        const char *target = conf->route_targets[i].target.name;
        bool is_fallback = conf->fallback.name && strcmp(conf->fallback.name, target) == 0;
        if (route && (is_fallback || map_get(&search->verified, target)))
            text_printf(report,
                        "%s:%u:%u: warning: this passthrough route lets a client reach %s without "
                        "the certificate that client-ca= asks of others; give it a target of its "
                        "own\n",
                        route->location.file, route->location.line, route->location.column, target);
    }
}

int client_cert_bypass_check(const struct listen_conf *conf, const struct tls_server *server,
                             struct text *report)
{
    const struct certificate_conf *line = first_verifying_line(conf);
    if (!line)
        return 0;
    struct search search = {.conf = conf, .server = server};
    try_name(&search, "");
    try_names(&search, tls_server_patterns(server));
    for (size_t i = 0; routing_patterns(conf, i); i++)
        try_names(&search, routing_patterns(conf, i));
    for (size_t i = 0; i < search.verified.capacity; i++) {
        const char *target = search.verified.slots[i].key;
        const char *name = target ? map_get(&search.unverified, target) : NULL;
        if (name)
            text_printf(report,
                        "%s:%u:%u: warning: a client that asks for %s can reach %s without a "
                        "certificate; give client-ca= on every \"tls\" line, or route the names to "
                        "different targets\n",
                        line->location.file, line->location.line, line->location.column,
                        *name ? name : "no name", target);
    }
    report_passthrough(&search, report);
    map_free(&search.verified);
    map_free(&search.unverified);
    return search.is_out_of_memory ? -ENOMEM : 0;
}
