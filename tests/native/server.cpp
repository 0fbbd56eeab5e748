// Runs the engine's functions for another process, so that a build can be tested under emulation.
// A request is a function's name, its counts of words and addresses, the words, and the addresses'
// places among them. The first eight words are the arguments. The reply is the status, the last
// error, and the words.
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#define dlopen(path, mode) LoadLibraryA(path)
#define dlsym GetProcAddress
#else
#include <dlfcn.h>
#endif

#include <cstdint>
#include <cstdio>
#include <vector>

using Word = intptr_t;
using Function = int (*)(Word, Word, Word, Word, Word, Word, Word, Word);

int main(int, char** arguments) {
#ifdef _WIN32
    _setmode(0, _O_BINARY), _setmode(1, _O_BINARY);
#endif
    const auto library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return 1;
    auto text_of = [&](const char* name) { return ((const char* (*)())dlsym(library, name))(); };
    puts(text_of("eform_instructions")), fflush(stdout);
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
        puts(text_of("eform_error"));
        fwrite(w, sizeof(Word), head.words, stdout);
        fflush(stdout);
    }
}
