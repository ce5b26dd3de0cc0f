/* dist/active-graph: unpacks a Python once, and then becomes it. As no process stays in between, signals, streams,
 * the environment and the exit status need no forwarding. */

#include "launcher.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STORAGE_ERROR 5

/* Returns only if this place will not do. `argv` has two free slots in front. */
static void run_from(const char *parent, const char *child, char **argv) {
    char cache[PATH_MAX], home[PATH_MAX], python[PATH_MAX], script[PATH_MAX];
    mode_t users_mask = umask(077);
    bool ready = open_cache(parent, child, cache) && ensure_unpacked(cache, home);
    umask(users_mask);
    if (ready && join(python, home, "bin/python") && join(script, home, "bin/active-graph")) {
        argv[0] = python;
        argv[1] = script;
        execv(python, argv);
    }
}

int main(int argc, char **argv) {
    const struct { const char *label, *parent, *child; } places[] = {
        {"XDG_CACHE_HOME", getenv("XDG_CACHE_HOME"), NULL},
        {"~/.cache", getenv("HOME"), ".cache"},
        {"TMPDIR", getenv("TMPDIR"), NULL},
        {"/tmp", "/tmp", NULL},
        {"/var/tmp", "/var/tmp", NULL},
    };
    char reasons[1024] = "";
    char **arguments = calloc(argc + 3, sizeof *arguments);
    if (!arguments) return STORAGE_ERROR;
    for (int i = 1; i < argc; i++) arguments[i + 1] = argv[i];

    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        if (!places[i].parent || places[i].parent[0] != '/') continue;
        run_from(places[i].parent, places[i].child, arguments);
        size_t used = strlen(reasons);
        snprintf(reasons + used, sizeof reasons - used, "%s%s: %s", used ? "; " : "", places[i].label,
                 errno == EPERM ? "not private" : strerror(errno));
    }
    fprintf(stderr,
            "{\"error\":{\"code\":-32005,\"message\":\"cannot unpack and start the program (%s)\",\"hint\":\"set"
            " XDG_CACHE_HOME to a folder that only you can write, on a disk that allows programs; glibc is needed too\"}}\n",
            reasons);
    return STORAGE_ERROR;
}
