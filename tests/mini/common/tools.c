// Answers as llama.cpp's programs do. Speed follows from COST, and quality from ggml_answer().
#include "ggml.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *option(char **argv, const char *name) {
    for (; *argv; argv++) {
        if (!strcmp(*argv, name)) return argv[1] ? argv[1] : "";
    }
    return NULL;
}

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static void bench(char **argv) {
    const int cost = COST;
    const char *kv = option(argv, "-ctk");
    FILE *turns = fopen(setting("MINI_TURNS", "/dev/null"), "a");
    fprintf(turns, "%d %s %s\n", cost, kv ? kv : "-", option(argv, "-dev") ? option(argv, "-dev") : "-");
    fprintf(stderr, "load_tensors: offloaded %s/3 layers to GPU\n", setting("MINI_LAYERS", "3"));
    char *depths = strdup(option(argv, "-d") ? option(argv, "-d") : "0");
    for (char *depth = strtok(depths, ","); depth; depth = strtok(NULL, ",")) {
        double speed = (1e4 + getpid() % 7) / (cost + atoi(depth) / 100.0);
        const char *row = "{\"backends\": \"CPU\", \"n_prompt\": %s, \"n_gen\": %s, \"n_depth\": %s, \"avg_ts\": %f}\n";
        printf(row, option(argv, "-p"), "0", depth, speed * 10);
        printf(row, "0", option(argv, "-n"), depth, speed);
    }
}

static void perplexity(char **argv) {
    int base = ggml_answer();
    FILE *logits = fopen(option(argv, "--kl-divergence-base"), option(argv, "-f") ? "w" : "r");
    if (option(argv, "-f")) {
        fprintf(logits, "%d", base);
        printf("calculating perplexity over %s chunks\nFinal estimate: PPL = %d.0\n", option(argv, "--chunks"), base);
    } else if (fscanf(logits, "%d", &base) == 1) {
        printf("Mean PPL(Q)    : %d.0 ± 0.1\nMean PPL(base) : %d.0 ± 0.1\n", ggml_answer(), base - 1);
        printf("Mean    KLD: %f ± 0.1\nSame top p: 100.000 ± 0.0 %%\n", abs(ggml_answer() - base) / 100.0);
    }
}

static void serve(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    signal(SIGPIPE, SIG_IGN);
    if (bind(listener, (struct sockaddr *) &address, sizeof address) || listen(listener, 8)) exit(1);
    for (char request[4096];;) {
        int link = accept(listener, NULL, NULL);
        if (read(link, request, sizeof request) > 0) dprintf(link, "HTTP/1.0 200 OK\r\n\r\n%d", ggml_answer());
        close(link);
    }
}

int tool(int argc, char **argv) {
    const char *model = option(argv, "-m"), *fault = setting("MINI_FAULT", "");
    if (model && access(model, R_OK)) return 1;
    if (model && !strcmp(fault, "crash")) raise(SIGSEGV);
    if (model && !strcmp(fault, "hang")) {
        signal(SIGTERM, SIG_IGN);
        fork();
        sleep(600);
    }
    if (option(argv, "--list-devices")) {
        printf("Available devices:\n%s\n", setting("MINI_DEVICES", "  (none)"));
    } else if (option(argv, "--port")) {
        serve(atoi(option(argv, "--port")));
    } else if (option(argv, "--kl-divergence-base")) {
        perplexity(argv);
    } else if (model) {
        bench(argv);
    } else if (argc > 1 && !strcmp(argv[1], "-b")) {
        int right = ggml_answer() == 42;
        printf("  ADD(type=f32): \033[1m%s\033[0m\n  %d/2 tests passed\n", right ? "OK" : "FAIL", 1 + right);
        return !right;
    } else {
        return -1;
    }
    return 0;
}
