// The functions of `eform.h`, and the choice of instruction set. No exception leaves them.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "engine.h"
#include "team.h"

namespace eform {
namespace baseline {
extern const Kernels KERNELS;
}
namespace avx2 {
extern const Kernels KERNELS;
}
namespace avx512 {
extern const Kernels KERNELS;
}
}  // namespace eform

namespace {
using namespace eform;

thread_local char last_error[512];

// The builds that this processor can run, the best first.
std::vector<const Kernels*> usable_kernels() {
    std::vector<const Kernels*> usable;
#ifdef EFORM_X86
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        usable.push_back(&avx512::KERNELS);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        usable.push_back(&avx2::KERNELS);
#endif
    usable.push_back(&baseline::KERNELS);
    return usable;
}

const Kernels& choose_kernels() {
    const char* asked = std::getenv("EFORM_INSTRUCTIONS");
    std::string message = "EFORM_INSTRUCTIONS must be one that this processor has:";
    for (const Kernels* one : usable_kernels()) {
        if (!asked || !*asked || !std::strcmp(asked, one->name)) return *one;
        message = message + " " + one->name;
    }
    throw std::invalid_argument(message);
}

const Kernels& kernels() {
    static const Kernels& chosen = choose_kernels();
    return chosen;
}

bool uses_avx512() { return !std::strcmp(kernels().name, "avx512"); }

eform_status fail(eform_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

template <class Work>
eform_status guarded(Work work) {
    const FlushDenormals flush;
    try {
        return work(), EFORM_OK;
    } catch (const Stopped&) {
        return fail(EFORM_STOPPED, "the call was stopped");
    } catch (const std::bad_alloc&) {
        return fail(EFORM_OUT_OF_MEMORY, "the engine ran out of memory");
    } catch (const std::exception& error) {
        return fail(EFORM_BAD_INPUT, error.what());
    }
}

template <class Fill>
eform_status make_model(eform_model** model, Fill fill) {
    *model = nullptr;
    return guarded([&] {
        std::unique_ptr<eform_model> made(kernels().new_model());
        fill(*made);
        *model = made.release();
    });
}
}  // namespace

int32_t eform_interface() { return EFORM_INTERFACE; }

const char* eform_error() { return last_error; }

const char* eform_instructions() {
    const char* name = nullptr;
    return guarded([&] { name = kernels().name; }), name;
}

int32_t eform_has_bf16() {
#if defined(EFORM_X86) && defined(EFORM_BF16)
    return eform_instructions() && uses_avx512() && __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

eform_status eform_new_workspace(eform_workspace** workspace) {
    *workspace = nullptr;
    return guarded([&] { *workspace = kernels().new_workspace(); });
}

void eform_free_workspace(eform_workspace* workspace) { delete workspace; }

eform_status eform_load(const char* path, eform_model** model) {
    return make_model(model, [&](eform_model& made) { read_model_file(path, made); });
}

eform_status eform_new_model(const eform_weights* weights, const eform_radius* radius,
                             eform_model** model) {
    return make_model(model, [&](eform_model& made) {
        require(radius->neighbors > 0 && radius->shell_width > 0 && radius->max_radius > 0,
                "neighbors, shell_width and max_radius must be positive");
        made.description.radius = *radius, made.description.knows_forces = true;
        std::fill_n(made.description.knows + 1, EFORM_ELEMENTS - 1, true);
        made.add_member(*weights);
    });
}

void eform_free_model(eform_model* model) { delete model; }

void eform_describe(const eform_model* model, eform_description* description) {
    *description = model->description;
}

int32_t eform_atomic_number(const char* symbol) {
    const char* next =
        "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As "
        "Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu "
        "Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np "
        "Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og ";
    for (int number = 1; *next; number++) {
        const size_t length = std::strcspn(next, " ");
        if (std::strlen(symbol) == length && !std::strncmp(next, symbol, length)) return number;
        next += length + 1;
    }
    return 0;
}

eform_status eform_evaluate(eform_workspace* workspace, const eform_model* model,
                            const eform_crystals* crystals, int32_t threads, const int32_t* stop,
                            const eform_results* results) {
    return guarded(
        [&] { workspace->evaluate(*model, *crystals, std::max(threads, 1), stop, *results); });
}

eform_status eform_evaluate_domain(eform_workspace* workspace, const eform_model* model,
                                   const eform_domain* domain, int32_t threads,
                                   const eform_domain_results* results) {
    return guarded(
        [&] { workspace->evaluate_domain(*model, *domain, std::max(threads, 1), *results); });
}

eform_status eform_find_pairs(eform_workspace* workspace, const eform_crystals* crystals,
                              const eform_radius* radius, uint8_t* refused, float* radii,
                              int64_t* count, const eform_pair** pairs) {
    return guarded([&] {
        const auto& found = workspace->find_pairs(*crystals, *radius, refused, radii);
        *count = found.size(), *pairs = found.data();
    });
}

eform_status eform_step_forward(eform_workspace* workspace, const eform_weights* weights,
                                int32_t bf16, const eform_slot_graph* graph, int32_t threads,
                                float* energies, float* by_vector, float* by_radius) {
    return guarded([&] {
        // The other builds spell the instructions out, which lets any processor test the rounding.
        require(!bf16 || !uses_avx512() || eform_has_bf16(), "this processor has no bf16");
        workspace->step_forward(*weights, bf16, *graph, std::max(threads, 1), energies, by_vector,
                                by_radius);
    });
}

eform_status eform_step_backward(eform_workspace* workspace, const float* seeds,
                                 const float* along_vector, const float* along_radius,
                                 float* gradients) {
    return guarded([&] { workspace->step_backward(seeds, along_vector, along_radius, gradients); });
}

eform_status eform_orthogonalise(eform_workspace* workspace, float* matrices, int32_t count,
                                 int32_t rows, int32_t columns, const eform_iteration* iteration,
                                 int32_t threads) {
    return guarded([&] {
        workspace->orthogonalise(matrices, count, rows, columns, *iteration, std::max(threads, 1));
    });
}
