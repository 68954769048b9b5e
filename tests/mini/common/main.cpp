#include "ggml.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const char *build_version, *build_greeting, *build_page;
extern "C" int tool(int argc, char **argv);

extern "C" int run(int argc, char **argv) {
    const char *verb = argc > 1 ? argv[1] : "";
    if (int status = tool(argc, argv); status >= 0) {
        return status;
    } else if (!strcmp(verb, "--version")) {
        fprintf(stderr, "version: %s\n", build_version);
    } else if (!strcmp(verb, "--page")) {
        puts(build_page);
    } else if (!strcmp(verb, "--env")) {
        puts(getenv(argv[2]) ? getenv(argv[2]) : "unset");
    } else if (!strcmp(verb, "--exit")) {
        return atoi(argv[2]);
    } else if (!strcmp(verb, "--wait")) {
        signal(SIGTERM, [](int) { _exit(42); });
        puts("waiting");
        fflush(stdout);
        sleep(60);
    } else {
        printf("%s %d\n", build_greeting, ggml_answer());
    }
    return 0;
}
