#include "conf/syntax/parser.h"

#include <stdio.h>
#include <string.h>

#include "conf/directives/values.h"
#include "conf/syntax/arguments.h"
#include "conf/syntax/foreign.h"
#include "conf/syntax/spelling.h"

// An open block, or the top level.
struct scope {
    struct scope *outer;
    const char *name; // of its directive
    const struct shape *shape;
    void *item;
    bool may_be_unclosed; // after an error in its braces, a missing } is not reported
    bool is_misplaced;    // a top-level block that was found inside another
};

static void parse_file(struct loader *loader, const struct source *source, struct scope *scope);
static void parse_statements(struct lexer *lexer, struct scope *scope, bool is_in_braces);

static struct scope *top_of(struct scope *scope)
{
    while (scope->outer)
        scope = scope->outer;
    return scope;
}

// Suppresses errors about missing fields, which an earlier error may have caused.
static void mark_incomplete(struct loader *loader, struct scope *scope)
{
    item_add_note(loader, scope->item, NULL, loader->conf->location);
}

static void skip_block(struct lexer *lexer)
{
    for (size_t depth = lexer->statement.opens_block; depth > 0;) {
        const struct statement *statement = lexer_next(lexer);
        if (statement->kind == STATEMENT_END)
            return;
        depth = statement->kind == STATEMENT_CLOSE ? depth - 1 : depth + statement->opens_block;
    }
}

static struct arguments arguments_of(const struct lexer *lexer, const char *directive)
{
    const struct statement *statement = &lexer->statement;
    return (struct arguments){
        .loader = lexer->loader,
        .folder = lexer->source->folder,
        .directive = directive,
        .location = statement->location,
        .next = statement->words + 1,
        .end = statement->words + statement->count,
        .is_abandoned = statement->is_garbled,
        .follows_secret = statement->follows_secret != NULL,
    };
}

static void reject_block(struct lexer *lexer, const struct arguments *arguments)
{
    // The { may be a part of an unquoted secret.
    if (lexer->statement.opens_block && !arguments->is_abandoned)
        loader_error(lexer->loader,
                     lexer->unquoted_secret ? lexer_location(lexer) : arguments->location,
                     "\"%s\" takes no { } block", arguments->directive);
    skip_block(lexer);
}

static void parse_include(struct lexer *lexer, struct scope *scope)
{
    struct include {
        struct item head;
        const char *pattern;
    } include = {0};
    static const struct field field = {"include", VALUE_AT(struct include, pattern),
                                       .type = &name_type};
    struct loader *loader = lexer->loader;
    struct unquoted_secret *unquoted = lexer->statement.follows_secret;
    struct arguments arguments = arguments_of(lexer, field.name);
    arguments_read_value(&arguments, &field, &include, false);
    reject_block(lexer, &arguments);
    if (!include.pattern || arguments.is_abandoned || !loader_is_running(loader)) {
        mark_incomplete(loader, scope);
        return;
    }
    const char *secret = include.head.given->secret;
    const char **paths;
    size_t count;
    int result = source_match(loader, lexer->source->folder, include.pattern, &paths, &count);
    if (result < 0) {
        loader_error(loader, arguments.location, "cannot list the files that match %s: %s",
                     loader_quote(loader, include.pattern, secret).text, error_text(result));
        mark_incomplete(loader, scope);
    }
    for (size_t i = 0; i < count && loader_is_running(loader); i++) {
        struct source source = {0};
        arguments.location.sequence = loader_next_sequence(loader, unquoted);
        if (source_open_include(loader, &source, lexer->source, arguments.location, paths[i],
                                secret) == 0)
            parse_file(loader, &source, scope);
        else
            mark_incomplete(loader, scope);
        source_close(&source);
    }
}

// The item is appended to its array last, because the array may move while the block is parsed.
static void parse_item(struct lexer *lexer, struct scope *owner, const struct field *field,
                       bool is_misplaced)
{
    struct loader *loader = lexer->loader;
    AUTO_FREE struct item *item = calloc(1, field->size);
    if (!item) {
        loader_out_of_memory(loader);
        return;
    }
    struct arguments arguments = arguments_of(lexer, field->name);
    item->location = arguments.location;
    item_add_note(loader, owner->item, field, item->location);
    if (field->shares_list)
        item_add_note(loader, item, field, item->location);
    arguments_read_item(&arguments, field->shape, item);
    if (shape_has_block(field->shape, item)) {
        bool is_open = lexer->statement.opens_block;
        if (!is_open && !arguments.is_abandoned)
            loader_error(loader, item->location,
                         "\"%s\" needs a block: write { and } around its lines%s", field->name,
                         strcmp(field->name, "listen") == 0
                             ? ", as in: listen NAME { bind *:80; to TARGET }"
                             : "");
        struct scope inner = {owner, field->name, field->shape, item, !is_open, is_misplaced};
        parse_statements(lexer, &inner, true);
    } else {
        reject_block(lexer, &arguments);
    }
    void *slot = arena_append(loader->kept, field_value(field, owner->item),
                              field_count(field, owner->item), field->size);
    if (slot)
        memcpy(slot, item, field->size);
}

static void parse_directive(struct lexer *lexer, struct scope *scope, const struct field *field,
                            bool is_default)
{
    if (field_check_unique(lexer->loader, field, scope->item, lexer->statement.location) < 0) {
        skip_block(lexer);
    } else if (field->shape) {
        parse_item(lexer, scope, field, false);
    } else {
        struct arguments arguments = arguments_of(lexer, field->name);
        arguments_read_value(&arguments, field, scope->item, is_default);
        reject_block(lexer, &arguments);
    }
}

// Looks for a directive in a shape and the shapes inside it. If it is in an inner block,
// `owner_field` is set to that block's directive.
static const struct field *find_below(const struct shape *shape, const char *typed, size_t length,
                                      const struct field **owner_field)
{
    const struct field *found = shape_find(shape, true, typed, length);
    for (const struct field *field = shape->fields; field->name && !found; field++) {
        if (!field->shape)
            continue;
        *owner_field = field;
        found = find_below(field->shape, typed, length, owner_field);
    }
    return found;
}

// Names the blocks that have this directive, as in "a listen block or an upstream block".
static struct phrase describe_owners(const struct shape *top, const struct field *directive)
{
    AUTO_TEXT struct text owners = {0};
    for (const struct field *block = top->fields; block->name; block++) {
        const struct field *owner_field = block;
        if (block->shape &&
            find_below(block->shape, directive->name, strlen(directive->name), &owner_field))
            text_printf(&owners, "%s%s %s block", owners.length ? " or " : "",
                        strchr("aeiou", owner_field->name[0]) ? "an" : "a", owner_field->name);
    }
    struct phrase phrase;
    snprintf(phrase.text, sizeof(phrase.text), "%s", text_string(&owners));
    return phrase;
}

static void offer_below(struct nearest *nearest, const struct shape *shape)
{
    for (const struct field *field = shape->fields; field->name; field++)
        if (field->role == FIELD_DIRECTIVE)
            nearest_offer(nearest, field->name);
    for (const struct field *field = shape->fields; field->name; field++)
        if (field->shape)
            offer_below(nearest, field->shape);
}

// Reports an unknown directive, and returns the one that was likely meant, or NULL.
static const char *report_unknown(struct lexer *lexer, struct scope *scope)
{
    struct loader *loader = lexer->loader;
    const struct word *word = &lexer->statement.words[0];
    if (word->is_bad)
        return NULL;
    if (word->key_length && spell_is_keyword(word->text, strcspn(word->text, "="), "password")) {
        // The messages below would quote the password.
        loader_error(loader, word->location, "password= belongs on the line of its directive");
        return NULL;
    }
    struct phrase shown = loader_quote(loader, word->text, word->secret);
    const struct foreign_line *line = foreign_line(&lexer->statement);
    if (line && line->directive)
        loader_error(loader, word->location,
                     "unknown directive %s; did you mean \"%s\"? Write it as in: %s %s", shown.text,
                     line->directive, line->directive, line->advice);
    else if (line)
        loader_error(loader, word->location, "unknown directive %s; %s", shown.text, line->advice);
    if (line)
        return line->directive;
    struct nearest nearest = {.typed = word->text, .length = strcspn(word->text, "=:")};
    if (!word->secret) {
        offer_below(&nearest, scope->shape);
        offer_below(&nearest, top_of(scope)->shape);
        nearest_offer(&nearest, "include");
    }
    if (nearest.best && spell_is_keyword(nearest.typed, nearest.length, nearest.best))
        loader_error(loader, word->location, "write \"%s VALUE\", with no '%c'", nearest.best,
                     word->text[nearest.length] == ':' ? ':' : '=');
    else if (nearest.best)
        loader_error(loader, word->location, "unknown directive %s; did you mean \"%s\"?",
                     shown.text, nearest.best);
    else
        loader_error(loader, word->location, "unknown directive %s%s", shown.text,
                     strncmp(word->text, "//", 2) == 0 ? "; a comment starts with #" : "");
    return nearest.best;
}

static void parse_unknown(struct lexer *lexer, struct scope *scope)
{
    struct statement *statement = &lexer->statement;
    const char *meant = report_unknown(lexer, scope);
    const struct field *field = meant ? shape_find(scope->shape, true, meant, strlen(meant)) : NULL;
    if (field && field->shape && !scope->outer && statement->count > 1) {
        statement->is_garbled |= !statement->opens_block;
        parse_item(lexer, scope, field, false);
        return;
    }
    if (field && !item_note(scope->item, field)) {
        struct conf_given *note =
            item_add_note(lexer->loader, scope->item, field, statement->location);
        if (note)
            note->is_bad = true;
    }
    if (statement->words[0].is_bad || statement->opens_block ||
        (meant && strcmp(meant, "include") == 0))
        mark_incomplete(lexer->loader, scope);
    skip_block(lexer);
}

// For nginx's `listen 53 udp`, or any other `listen` line that stands for a bind.
static const char *suggest_bind(const struct statement *statement)
{
    for (size_t i = 1; i < statement->count; i++)
        if (spell_is_keyword(statement->words[i].text, statement->words[i].length, "udp"))
            return "; did you mean \"bind\"? Write it as in: bind udp:*:53";
    return "; did you mean \"bind\"? Write it as in: bind *:80";
}

// Handles a top-level directive inside a block. Returns whether the block is still open.
static bool parse_misplaced(struct lexer *lexer, struct scope *scope, const struct field *field,
                            bool is_in_braces)
{
    struct loader *loader = lexer->loader;
    const struct statement *statement = &lexer->statement;
    bool is_block = field->shape && statement->opens_block;
    if (scope->may_be_unclosed && is_in_braces) {
        lexer->repeats = true;
        return false;
    }
    if (!is_block) {
        // In nginx, `listen` is what `bind` is here.
        bool means_bind = field->shape == scope->shape && shape_find(scope->shape, true, "bind", 4);
        struct phrase owners = describe_owners(top_of(scope)->shape, field);
        loader_error(loader, statement->location, "\"%s\" belongs at the top level, %s%s%s",
                     field->name, owners.text[0] ? "or in " : "outside any block", owners.text,
                     means_bind ? suggest_bind(statement) : "");
        if (means_bind)
            mark_incomplete(loader, scope);
        skip_block(lexer);
        return true;
    }
    loader_error(loader, statement->location,
                 "\"%s\" belongs at the top level; is the } of the %s block at %s missing?",
                 field->name, scope->name,
                 loader_location(loader, ((struct item *)scope->item)->location).text);
    scope->may_be_unclosed = true;
    // Misplaced blocks never nest, so no conf can overflow the stack.
    if (scope->is_misplaced && is_in_braces) {
        lexer->repeats = true;
        return false;
    }
    parse_item(lexer, top_of(scope), field, true);
    return true;
}

static bool starts_section(const struct statement *statement)
{
    const struct foreign_line *line = foreign_line(statement);
    const char *ours = line && line->directive ? line->directive : "";
    return strcmp(ours, "listen") == 0 || strcmp(ours, "upstream") == 0;
}

// Returns whether the scope's block is still open. A statement can reveal that its } is missing.
static bool parse_statement(struct lexer *lexer, struct scope *scope, bool is_in_braces)
{
    const struct word *word = &lexer->statement.words[0];
    const struct field *field = shape_find(scope->shape, true, word->text, word->length);
    if (field) {
        parse_directive(lexer, scope, field, false);
        return true;
    }
    if (spell_is_keyword(word->text, word->length, "include")) {
        parse_include(lexer, scope);
        return true;
    }
    const struct field *owner_field = NULL;
    field = find_below(top_of(scope)->shape, word->text, word->length, &owner_field);
    if (!field) {
        // HAProxy's sections have no braces, and each ends where the next begins.
        if (scope->may_be_unclosed && is_in_braces && starts_section(&lexer->statement)) {
            lexer->repeats = true;
            return false;
        }
        parse_unknown(lexer, scope);
    } else if (!owner_field) {
        return parse_misplaced(lexer, scope, field, is_in_braces);
    } else if (field->inherits && !scope->outer) {
        parse_directive(lexer, scope, field, true);
    } else if (lexer->statement.opens_block && strcmp(field->name, "server") == 0) {
        loader_error(
            lexer->loader, word->location,
            "in place of nginx's server block, write: listen NAME { bind ADDR; to TARGET }");
        mark_incomplete(lexer->loader, scope);
        skip_block(lexer);
    } else {
        loader_error(lexer->loader, word->location, "\"%s\" belongs in %s%s", field->name,
                     describe_owners(top_of(scope)->shape, field).text,
                     field->inherits ? ", or at the top level" : "");
        skip_block(lexer);
    }
    return true;
}

static void parse_statements(struct lexer *lexer, struct scope *scope, bool is_in_braces)
{
    struct loader *loader = lexer->loader;
    for (;;) {
        const struct statement *statement = lexer_next(lexer);
        if (statement->kind == STATEMENT_END) {
            if (is_in_braces && !scope->may_be_unclosed)
                loader_error(loader, ((struct item *)scope->item)->location,
                             "this %s block has no closing }", scope->name);
            return;
        }
        if (statement->is_cut) {
            scope->may_be_unclosed = true;
            mark_incomplete(loader, scope);
        }
        if (statement->kind == STATEMENT_CLOSE) {
            if (is_in_braces)
                return;
            loader_error(loader, statement->location, "this } has no matching {");
        } else if (statement->count == 0) {
            loader_error(loader, statement->location, "this { needs a directive before it");
            mark_incomplete(loader, scope);
            skip_block(lexer);
        } else if (!parse_statement(lexer, scope, is_in_braces)) {
            return;
        }
    }
}

static void parse_file(struct loader *loader, const struct source *source, struct scope *scope)
{
    struct lexer lexer = lexer_start(loader, source);
    parse_statements(&lexer, scope, false);
    lexer_free(&lexer);
}

void parse_source(struct loader *loader, const struct source *source, const struct shape *shape,
                  void *item)
{
    struct scope top = {.name = "conf", .shape = shape, .item = item};
    parse_file(loader, source, &top);
}
