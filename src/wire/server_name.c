#include "spliced/wire/server_name.h"

#include <ctype.h>
#include <errno.h>

struct server_name_text server_name_normalize(struct bytes name)
{
    static const struct server_name_text none;
    if (name.length && name.data[name.length - 1] == '.')
        name.length--;
    if (name.length > HOST_NAME_LONGEST)
        return none;
    struct server_name_text out = none;
    for (size_t i = 0; i < name.length; i++) {
        unsigned char letter = (unsigned char)name.data[i];
        bool ends_label = letter == '.' && i > 0 && i + 1 < name.length && name.data[i - 1] != '.';
        if (!isalnum(letter) && letter != '-' && letter != '_' && !ends_label)
            return none;
        out.text[i] = (char)tolower(letter);
    }
    return out;
}

int server_name_pattern_parse(const char *word, struct server_name_text *pattern)
{
    size_t star = strncmp(word, "*.", 2) == 0 ? 2 : 0;
    struct server_name_text name =
        server_name_normalize((struct bytes){word + star, strlen(word + star)});
    memcpy(pattern->text, "*.", star);
    memcpy(pattern->text + star, name.text, strlen(name.text) + 1);
    return name.text[0] ? 0 : -EINVAL;
}

bool server_name_matches(const char *pattern, const char *name)
{
    if (pattern[0] != '*')
        return strcmp(pattern, name) == 0;
    size_t suffix = strlen(pattern + 1);
    size_t length = strlen(name);
    return length > suffix && strcmp(name + length - suffix, pattern + 1) == 0;
}

bool server_name_widen(struct server_name_text *name)
{
    const char *dot = strchr(name->text + (name->text[0] == '*' ? 2 : 0), '.');
    if (!dot)
        return false;
    memmove(name->text + 1, dot, strlen(dot) + 1);
    name->text[0] = '*';
    return true;
}
