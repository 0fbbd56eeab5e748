// Runs the engine's functions for another process, so that a build can be tested under emulation.
// A request is a function's name, its counts of words and addresses, the words, and the addresses'
// places among them. The first eight words are the arguments. The reply is the status and the
// words.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <vector>

using Word = intptr_t;
using Function = int (*)(Word, Word, Word, Word, Word, Word, Word, Word);

int main(int, char** arguments) {
    void* library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return fputs(dlerror(), stderr), 1;
    struct {
        char name[32];
        Word words, addresses;
    } head;
    while (fread(&head, sizeof head, 1, stdin)) {
        std::vector<Word> words(head.words + head.addresses);
        if (fread(words.data(), sizeof(Word), words.size(), stdin) != words.size()) return 1;
        const Word* w = words.data();
        for (Word n = 0; n < head.addresses; n++) words[w[head.words + n]] += Word(w);
        const auto function = Function(dlsym(library, head.name));
        const Word status = function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]);
        fwrite(&status, sizeof status, 1, stdout);
        fwrite(w, sizeof(Word), head.words, stdout);
        fflush(stdout);
    }
}
