#include "daemon/reload_report.h"

#include "spliced/base/secrets.h"
#include "spliced/upstream/health/monitor.h"

// If not, what the operator has set for the server ends with the reload.
static bool keeps_settings(const struct server *server, const struct server_conf *line)
{
    return server && server->is_member && server->is_disabled_in_conf == line->is_disabled &&
           server->conf_weight == line->weight;
}

// A host name may stand for any server, so only its line counts.
static bool may_serve(const struct upstream *live, const struct upstream_conf *conf,
                      const struct server_conf *line)
{
    const struct address_spec *spec = &line->address;
    struct registry_entry *entry =
        address_spec_needs_dns(spec)
            ? NULL
            : registry_find(&live->servers, address_shifted_text(&spec->address, spec->shift).text);
    const struct server *server = entry ? CONTAINER_OF(entry, struct server, entry) : NULL;
    if (!keeps_settings(server, line))
        return !line->is_disabled && line->weight > 0;
    bool stays_down = server->health == SERVER_DOWN && server->monitor &&
                      monitor_matches(server->monitor, conf, line->check_port);
    return server->admin_state == SERVER_UP && server->weight > 0 && !stays_down;
}

// Going by name also finds the servers of a host name, and an address that is listed twice.
static bool keeps_usable_server(const struct upstream *live, const struct upstream_conf *conf)
{
    const struct server_set *server_set = upstream_server_set(live);
    struct map usable = {0};
    bool is_kept = false;
    // Without memory there is no warning, which is better than a false one.
    for (size_t i = 0; i < server_set->member_count && !is_kept; i++) {
        struct server *server = server_set->members[i];
        is_kept = server->is_usable && map_put(&usable, server->name, server) < 0;
    }
    for (size_t i = 0; i < conf->server_count && !is_kept; i++)
        is_kept = keeps_settings(map_get(&usable, conf->servers[i].name), &conf->servers[i]);
    map_free(&usable);
    return is_kept;
}

static bool goes_out(const struct upstream *live, const struct upstream_conf *conf)
{
    if (!live || !live->conf || !live->is_serving)
        return false;
    for (size_t i = 0; i < conf->server_count; i++)
        if (may_serve(live, conf, &conf->servers[i]))
            return false;
    return !keeps_usable_server(live, conf);
}

void reload_warn_of_outages(struct text *report, const struct upstream_set *live,
                            const struct conf *conf)
{
    AUTO_TEXT struct text scratch = {0};
    for (size_t i = 0; i < conf->upstream_count; i++) {
        const struct upstream_conf *upstream = &conf->upstreams[i];
        if (goes_out(upstream_set_find(live, upstream->name), upstream))
            text_printf(report, "this conf leaves upstream %s with no server to use\n",
                        secrets_mask(upstream->name, &scratch));
    }
}

// Null if the text is empty.
static const char *optional(const struct text *text)
{
    return text->length ? text->data : NULL;
}

void reload_log_changes(const struct conf_diff *diff)
{
    for (size_t i = 0; i < diff->count; i++) {
        const struct conf_difference *item = &diff->items[i];
        log_event(LOG_LEVEL_INFO,
                  LOG_EVENT("conf_change", LOG_WORD("action", diff_action_word(item->action)),
                            LOG_WORD("kind", item->kind), LOG_TEXT("block", optional(&item->block)),
                            LOG_TEXT("from", optional(&item->from)),
                            LOG_TEXT("to", optional(&item->to))),
                  "conf: %s", text_string(&item->description));
    }
    if (diff->omitted)
        log_info("conf: and %zu more changes", diff->omitted);
}

json_t *reload_reply_with_changes(json_t *reply, const struct conf_diff *diff)
{
    json_t *changes = json_array();
    for (size_t i = 0; i < diff->count; i++) {
        const struct conf_difference *item = &diff->items[i];
        json_t *one =
            json_pack("{ssss}", "action", diff_action_word(item->action), "kind", item->kind);
        one = json_with(one, "block", json_text(optional(&item->block)));
        one = json_with(one, "from", json_text(optional(&item->from)));
        one = json_with(one, "to", json_text(optional(&item->to)));
        one = json_with(one, "text", json_text(text_string(&item->description)));
        changes = json_appended(changes, one);
    }
    return json_with(json_with(reply, "changes", changes), "changes_omitted",
                     json_count(diff->omitted));
}
