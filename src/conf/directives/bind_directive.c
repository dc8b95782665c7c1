// `bind`, and the options of a unix socket's file.
#include "conf/directives/directives.h"

#include <errno.h>

#include "spliced/base/account.h"

#define IN_BIND(member) VALUE_AT(struct bind_conf, member)

static int parse_mode(const struct value_input *input, void *value, struct failure *failure)
{
    const struct word *word = input->word;
    unsigned long mode = strtoul(word->text, NULL, 8);
    if (word->length < 3 || word->text[strspn(word->text, "01234567")] || mode > 0777)
        return failure_set(failure, -EINVAL, "write three octal digits, such as 660 or 0660");
    *(unsigned *)value = (unsigned)mode;
    return 0;
}

static void print_mode(const struct field *field UNUSED, const void *value, struct text *out)
{
    text_printf(out, "%04o", *(const unsigned *)value);
}

static int parse_owner(const struct value_input *input, void *value, struct failure *failure)
{
    uid_t user;
    if (account_find_user(input->word->text, &user, NULL) == -ENOENT)
        return failure_set(failure, -ENOENT, "this machine has no user of that name");
    return name_type.parse(input, value, failure);
}

static int parse_group(const struct value_input *input, void *value, struct failure *failure)
{
    gid_t group;
    if (account_find_group(input->word->text, &group) == -ENOENT)
        return failure_set(failure, -ENOENT, "this machine has no group of that name");
    return name_type.parse(input, value, failure);
}

static const struct value_type mode_type = {"an octal mode, such as 660", parse_mode, print_mode,
                                            false};
static const struct value_type owner_type = {"a user's name or number", parse_owner,
                                             value_print_string, false};
static const struct value_type group_type = {"a group's name or number", parse_group,
                                             value_print_string, false};

static const struct field bind_fields[] = {
    {"address", FIELD_WORD, IN_BIND(address), .type = &bind_address_type},
    {"mode", FIELD_OPTION, IN_BIND(mode), .type = &mode_type},
    {"owner", FIELD_OPTION, IN_BIND(owner), .type = &owner_type},
    {"group", FIELD_OPTION, IN_BIND(group), .type = &group_type},
    {0},
};

// Explains why mode=, owner= and group= do not apply to the address. NULL if they do.
static const char *why_no_file(const struct address_spec *spec)
{
    if (spec->kind == ADDRESS_SYSTEMD)
        return "set SocketMode=, SocketUser= or SocketGroup= in the socket unit";
    if (spec->kind != ADDRESS_UNIX)
        return "a port has no file, so limit its clients with \"allow\" and \"deny\"";
    return spec->address.local.sun_path[0]
               ? NULL
               : "an abstract socket has no file, so any local user can connect";
}

static void finish_bind(struct loader *loader, void *item)
{
    struct bind_conf *bind = item;
    bind->has_mode = item_has(bind, "mode");
    const char *why = item_has(bind, "address") ? why_no_file(&bind->address) : NULL;
    for (const struct field *field = bind_fields; why && field->name; field++)
        if (field->role == FIELD_OPTION && item_has(bind, field->name))
            loader_error(loader, item_given(bind, field->name)->location,
                         "%s= is only for unix:PATH; %s", field->name, why);
}

const struct shape bind_shape = {.fields = bind_fields, .finish = finish_bind};
