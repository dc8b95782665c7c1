#include "spliced/base/control_path.h"

#include <limits.h>
#include <stdio.h>

int control_address(const char *path, struct address *address, struct failure *failure)
{
    char word[PATH_MAX];
    // A leading @ is part of a file name here. An abstract socket has no mode to keep other users
    // out.
    snprintf(word, sizeof(word), "unix:%s%s", path[0] == '@' ? "./" : "", path);
    struct address_spec spec;
    int result = address_spec_parse(word, NULL, &spec, failure);
    *address = spec.address;
    return result;
}

size_t control_default_addresses(struct address addresses[MAX_CONTROL_DEFAULTS])
{
    struct failure ignored;
    const char *chosen = getenv("SPLICED_CONTROL");
    if (chosen && *chosen)
        return control_address(chosen, &addresses[0], &ignored) == 0;
    control_address("/run/spliced/control.sock", &addresses[0], &ignored);
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (!runtime || runtime[0] != '/')
        return 1;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/spliced/control.sock", runtime);
    return control_address(path, &addresses[1], &ignored) == 0 ? 2 : 1;
}
