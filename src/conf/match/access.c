#include "spliced/conf/match/access.h"

#include "conf/match/access_table.h"
#include "conf/match/prefix_tree.h"
#include "conf/syntax/list_file.h"

// A line's reference to a file of networks. Lines that name the same file share its tree.
struct list_use {
    const struct prefix_tree *networks;
    uint32_t rule;
};

struct access {
    struct prefix_tree tree; // of the networks written in the lines themselves
    struct list_use *lists;  // in written order
    size_t list_count;
    uint32_t first_for_all; // the first line that says `all`
    bool has_allow;
};

bool access_allows(const struct listen_conf *listener, const struct endpoint *client)
{
    const struct access *access = listener->access;
    if (!access)
        return true;
    uint32_t rule = MIN(prefix_tree_find(&access->tree, client), access->first_for_all);
    for (size_t i = 0; i < access->list_count && access->lists[i].rule < rule; i++)
        if (prefix_tree_find(access->lists[i].networks, client) != NO_RULE)
            rule = access->lists[i].rule;
    return rule == NO_RULE ? !access->has_allow : listener->rules[rule].allows;
}

static void take_networks(struct loader *loader, const struct statement *line,
                          const char *folder UNUSED, void *networks)
{
    for (size_t i = 0; i < line->count; i++) {
        const struct word *word = &line->words[i];
        struct cidr network;
        if (cidr_parse(word->text, &network) == 0)
            prefix_tree_add(networks, loader->kept, &network, 0);
        else if (!word->is_bad)
            loader_error(loader, word->location, "%s is not an IP address or a network",
                         loader_quote(loader, word->text, word->secret).text);
    }
}

// The networks in the file that is the rule's value number `index`. NULL when out of memory.
static const struct prefix_tree *networks_of(struct loader *loader, const struct access_rule *rule,
                                             size_t index)
{
    const char *path = rule->clients[index].path;
    struct prefix_tree *networks = map_get(&loader->network_lists, path);
    if (networks || !(networks = arena_take(loader->kept, sizeof(*networks))))
        return networks;
    loader_map_put(loader, &loader->network_lists, path, networks);
    list_file_read(loader, path, item_given(rule, "network"), index, take_networks, networks);
    return networks;
}

static void use_list(struct loader *loader, struct access *access, struct list_use use)
{
    struct list_use *added =
        arena_append(loader->kept, &access->lists, &access->list_count, sizeof(*added));
    if (added)
        *added = use;
}

void access_compile(struct loader *loader, struct listen_conf *listener)
{
    struct access *access = listener->rule_count ? arena_take(loader->kept, sizeof(*access)) : NULL;
    if (!access)
        return;
    listener->access = access;
    access->first_for_all = NO_RULE;
    for (uint32_t number = 0; number < listener->rule_count; number++) {
        const struct access_rule *rule = &listener->rules[number];
        access->has_allow |= rule->allows;
        if (access->first_for_all != NO_RULE)
            loader_warn(
                loader, rule->location, "this line can never match: \"all\" at %s comes first",
                loader_location(loader, listener->rules[access->first_for_all].location).text);
        for (size_t i = 0; i < rule->client_count; i++) {
            const struct client_set *clients = &rule->clients[i];
            if (clients->is_all)
                access->first_for_all = MIN(access->first_for_all, number);
            else if (clients->path)
                use_list(loader, access, (struct list_use){networks_of(loader, rule, i), number});
            else
                prefix_tree_add(&access->tree, loader->kept, &clients->network, number);
        }
    }
}
