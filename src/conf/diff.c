// Compares printed confs, so every directive is covered, and comments and spelling do not count.
// Each conf is printed twice: with its secrets to compare it, and without them to show it.
#include "spliced/conf/diff.h"

#include <errno.h>
#include <string.h>

#include "conf/syntax/table.h"
#include "spliced/base/map.h"
#include "spliced/base/secrets.h"

#define INDENT "    "
#define LONGEST_SHOWN 300

// A directive, or the first line of a listen or upstream block.
struct line {
    const char *exact, *shown;
    const struct field *field;
    struct line *block;   // NULL at the top level
    struct line *partner; // the same directive in the other conf
    struct line *next;    // with the same key
    struct text key;
};

struct printed {
    struct text exact, shown;
    struct line *lines;
    size_t count;
};

// Cuts the next directive from the text. A block inside a block becomes part of its line.
static char *take_line(char **rest)
{
    char *line = strsep(rest, "\n");
    if (!line)
        return NULL;
    size_t length = strlen(line);
    if (length < 2 || strcmp(line + length - 2, " {") != 0)
        return line;
    char *end = line + length;
    if (line[0] != ' ')
        end[-2] = '\0';
    for (bool is_open = line[0] == ' '; is_open && *rest;) {
        const char *inner = strsep(rest, "\n");
        is_open = strcmp(inner, INDENT "}") != 0;
        inner += strspn(inner, " ");
        size_t inner_length = strlen(inner);
        if (is_open && end[-1] != '{')
            *end++ = ';';
        *end++ = ' ';
        memmove(end, inner, inner_length + 1);
        end += inner_length;
    }
    return line;
}

static int print(struct printed *printed, const struct conf *conf)
{
    conf_print(conf, true, &printed->exact);
    conf_print(conf, false, &printed->shown);
    size_t room = 1;
    for (const char *at = text_string(&printed->exact); *at; at++)
        room += *at == '\n';
    printed->lines = calloc(room, sizeof(*printed->lines));
    printed->count = 0;
    if (!printed->lines || printed->exact.failed || printed->shown.failed)
        return -ENOMEM;
    char *exact_rest = printed->exact.data;
    char *shown_rest = printed->shown.data;
    struct line *top = NULL;
    for (char *exact, *shown;
         (exact = take_line(&exact_rest)) && (shown = take_line(&shown_rest));) {
        if (!exact[0] || exact[0] == '}')
            continue;
        struct line *line = &printed->lines[printed->count++];
        line->block = exact[0] == ' ' ? top : NULL;
        line->exact = exact + strspn(exact, " ");
        line->shown = shown + strspn(shown, " ");
        const struct field *outer = line->block ? line->block->field : NULL;
        line->field = shape_find(outer ? outer->shape : &conf_shape, true, line->exact,
                                 strcspn(line->exact, " "));
        if (!line->block)
            top = line;
    }
    return 0;
}

static void printed_free(struct printed *printed)
{
    for (size_t i = 0; i < printed->count; i++)
        text_free(&printed->lines[i].key);
    free(printed->lines);
    text_free(&printed->exact);
    text_free(&printed->shown);
}

static bool is_named(const struct line *line, const char *name)
{
    return line->field && strcmp(line->field->name, name) == 0;
}

static struct bytes whole_line(const struct line *line)
{
    return (struct bytes){line->exact, strlen(line->exact)};
}

// A block is known by its real name, even if that is a secret.
static struct bytes line_without_secrets(const struct line *line)
{
    return line->block ? (struct bytes){line->shown, strlen(line->shown)} : whole_line(line);
}

static size_t name_length(const struct line *line)
{
    return strcspn(line->exact, " ");
}

// The part of a line that stays the same when it is changed rather than replaced.
static struct bytes identity(const struct line *line)
{
    size_t length = name_length(line);
    if (is_named(line, "server"))
        length += 1 + strcspn(line->exact + length + 1, " ");
    else if (line->field && line->field->repeats)
        return whole_line(line);
    return (struct bytes){line->exact, length};
}

static int set_key(struct line *line, struct bytes part)
{
    text_clear(&line->key);
    text_printf(&line->key, "%s\n%.*s", line->block ? line->block->exact : "", (int)part.length,
                part.data);
    return line->key.failed ? -ENOMEM : 0;
}

// Pairs the lines that have no partner yet, if they are in the same block and have the same `part`.
static int pair(struct printed *old, struct printed *new, struct bytes (*part)(const struct line *))
{
    struct map unpaired = {0};
    int result = 0;
    for (size_t i = old->count; i > 0 && result == 0; i--) {
        struct line *line = &old->lines[i - 1];
        if (line->partner || (result = set_key(line, part(line))) < 0)
            continue;
        line->next = map_get(&unpaired, line->key.data);
        result = map_put(&unpaired, line->key.data, line);
    }
    for (size_t i = 0; i < new->count &&result == 0; i++) {
        struct line *line = &new->lines[i];
        if (line->partner || (result = set_key(line, part(line))) < 0)
            continue;
        struct line *match = line->partner = map_get(&unpaired, line->key.data);
        if (!match)
            continue;
        match->partner = line;
        if (match->next)
            result = map_put(&unpaired, match->key.data, match->next);
        else
            map_remove(&unpaired, match->key.data);
    }
    map_free(&unpaired);
    return result;
}

// Masks before it cuts, since a secret that is cut would not be recognized.
static void add_shown(struct text *out, const struct line *line)
{
    if (!line)
        return;
    AUTO_TEXT struct text scratch = {0};
    const char *masked = secrets_mask(line->shown, &scratch);
    size_t length = strnlen(masked, LONGEST_SHOWN);
    while (length > 0 && ((uint8_t)masked[length] & 0xc0) == 0x80)
        length--;
    text_printf(out, "%.*s%s", (int)length, masked, masked[length] ? "..." : "");
}

static const char *kind_of(const struct line *line)
{
    if (is_named(line, "listen"))
        return "listener";
    return is_named(line, "upstream") || is_named(line, "server") ? line->field->name : "setting";
}

static void describe(struct conf_difference *item, const struct line *line)
{
    struct text *out = &item->description;
    const char *from = text_string(&item->from);
    const char *to = text_string(&item->to);
    text_printf(out, "%s%s%s ", text_string(&item->block), line->block ? ": " : "",
                diff_action_word(item->action));
    if (item->action == DIFF_REORDERED)
        text_printf(out, "the %.*s lines", (int)name_length(line), line->exact);
    else if (item->action != DIFF_CHANGED)
        text_add(out, item->action == DIFF_ADDED ? to : from);
    else if (strcmp(from, to) == 0)
        text_printf(out, "a value that is not shown in %s", to);
    else
        text_printf(out, "%s -> %s", from, to);
}

static int add(struct conf_diff *diff, enum diff_action action, const struct line *line)
{
    if (diff->count == CONF_DIFF_LIMIT) {
        diff->omitted++;
        return 0;
    }
    struct conf_difference *item = &diff->items[diff->count++];
    *item = (struct conf_difference){.action = action, .kind = kind_of(line)};
    add_shown(&item->block, line->block);
    if (action != DIFF_REORDERED) {
        add_shown(&item->from, action == DIFF_REMOVED ? line : line->partner);
        add_shown(&item->to, action == DIFF_REMOVED ? NULL : line);
    }
    describe(item, line);
    bool failed =
        item->block.failed || item->from.failed || item->to.failed || item->description.failed;
    return failed ? -ENOMEM : 0;
}

// The lines of a block that came or went as a whole are not listed.
static bool is_listed(const struct line *line)
{
    return !line->block || line->block->partner;
}

static int list(struct conf_diff *diff, const struct printed *old, const struct printed *new)
{
    int result = 0;
    for (size_t i = 0; i < old->count && result == 0; i++)
        if (!old->lines[i].partner && is_listed(&old->lines[i]))
            result = add(diff, DIFF_REMOVED, &old->lines[i]);
    const struct line *previous = NULL;
    const struct line *reordered = NULL;
    for (size_t i = 0; i < new->count &&result == 0; i++) {
        const struct line *line = &new->lines[i];
        if (!line->partner) {
            result = is_listed(line) ? add(diff, DIFF_ADDED, line) : 0;
            continue;
        }
        if (strcmp(line->exact, line->partner->exact) != 0)
            result = add(diff, DIFF_CHANGED, line);
        // Order matters among routes, access rules and servers.
        bool has_moved = line->block && previous && previous->block == line->block &&
                         previous->partner > line->partner;
        bool is_known =
            reordered && reordered->block == line->block && reordered->field == line->field;
        if (result == 0 && has_moved && !is_known) {
            reordered = line;
            result = add(diff, DIFF_REORDERED, line);
        }
        previous = line;
    }
    return result;
}

int conf_diff_make(struct conf_diff *diff, const struct conf *old, const struct conf *new)
{
    struct printed before = {0}, after = {0};
    diff->items = calloc(CONF_DIFF_LIMIT, sizeof(*diff->items));
    int result = diff->items ? print(&before, old) : -ENOMEM;
    if (result == 0)
        result = print(&after, new);
    if (result == 0)
        result = pair(&before, &after, whole_line);
    if (result == 0)
        result = pair(&before, &after, identity);
    if (result == 0)
        result = pair(&before, &after, line_without_secrets);
    if (result == 0)
        result = list(diff, &before, &after);
    printed_free(&before);
    printed_free(&after);
    return result;
}

void conf_diff_free(struct conf_diff *diff)
{
    for (size_t i = 0; i < diff->count; i++) {
        text_free(&diff->items[i].block);
        text_free(&diff->items[i].from);
        text_free(&diff->items[i].to);
        text_free(&diff->items[i].description);
    }
    free(diff->items);
    *diff = (struct conf_diff){0};
}

const char *diff_action_word(enum diff_action action)
{
    static const char *const words[] = {[DIFF_ADDED] = "added",
                                        [DIFF_REMOVED] = "removed",
                                        [DIFF_CHANGED] = "changed",
                                        [DIFF_REORDERED] = "reordered"};
    return words[action];
}
