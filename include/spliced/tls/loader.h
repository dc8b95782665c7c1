// The state that is shared while one conf's TLS files are loaded, and the resulting list of
// certificates.
#pragma once

#include "spliced/base/map.h"
#include "spliced/base/text.h"

// A certificate in use: our own, one of its chain, or one in a CA file.
struct tls_certificate {
    char fingerprint[65]; // SHA-256, in hex
    char name[256];       // its common name or first host name, escaped
    int64_t expires_at;   // in seconds since 1970
    char path[];          // of the first file that has it
};

// Lists each certificate once, however many files contain it. Starts zeroed.
struct tls_certificates {
    struct tls_certificate **items;
    size_t count;
};

void tls_certificates_free(struct tls_certificates *certificates);

// Set the first two members and zero the rest. The paths that the loader is given must outlive it.
struct tls_loader {
    struct text *report; // for warnings
    struct tls_certificates *certificates;
    // The location in the conf that is being loaded.
    const char *file;
    unsigned line, column;
    struct map stores; // by path, so that each CA file is parsed once
    struct map by_fingerprint;
};

static inline void tls_loader_move_to(struct tls_loader *loader, const char *file, unsigned line,
                                      unsigned column)
{
    loader->file = file;
    loader->line = line;
    loader->column = column;
}

void tls_loader_warn(struct tls_loader *loader, const char *format, ...) PRINTF_LIKE(2);
void tls_loader_free(struct tls_loader *loader);
