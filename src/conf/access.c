#include "spliced/conf/access.h"

#include "spliced/conf/list_file.h"
#include "spliced/conf/prefix_tree.h"

struct access {
    struct prefix_tree tree;
    uint32_t first_for_all; // the first line that says `all`
    bool has_allow;
};

struct line_in_hand {
    struct access *access;
    uint32_t number;
};

bool access_allows(const struct listen_conf *listener, const struct endpoint *client)
{
    const struct access *access = listener->access;
    if (!access)
        return true;
    uint32_t rule = MIN(prefix_tree_find(&access->tree, client), access->first_for_all);
    return rule == NO_RULE ? !access->has_allow : listener->rules[rule].allows;
}

static void take_networks(struct loader *loader, const struct statement *line,
                          const char *folder UNUSED, void *argument)
{
    const struct line_in_hand *hand = argument;
    for (size_t i = 0; i < line->count; i++) {
        const struct word *word = &line->words[i];
        struct cidr network;
        if (cidr_parse(word->text, &network) == 0)
            prefix_tree_add(&hand->access->tree, loader->kept, &network, hand->number);
        else if (!word->is_bad)
            loader_error(loader, word->place, "%s is not an IP address or a network",
                         loader_quote(loader, word->text, word->secret).text);
    }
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
            loader_warn(loader, rule->place, "this line can never match: \"all\" at %s comes first",
                        loader_place(loader, listener->rules[access->first_for_all].place).text);
        for (size_t i = 0; i < rule->client_count; i++) {
            const struct client_set *clients = &rule->clients[i];
            if (clients->is_all)
                access->first_for_all = MIN(access->first_for_all, number);
            else if (clients->path)
                list_file_read(loader, clients->path, item_given(rule, "network"), i, take_networks,
                               &(struct line_in_hand){access, number});
            else
                prefix_tree_add(&access->tree, loader->kept, &clients->network, number);
        }
    }
}
