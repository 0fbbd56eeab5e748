// Everything that computes. It is compiled once for each instruction set, which TARGET names.
// Nothing here may run when the library is loaded: the processor may lack those instructions.
#include "domain.h"
#include "orthogonalise.h"
#include "training.h"

namespace eform::TARGET {

class Workspace : public eform_workspace {
    std::vector<Worker> workers{1};
    Step step;
    std::vector<Orthogonaliser> orthogonalisers;

    void evaluate(const eform_model& model, const eform_crystals& crystals, int threads,
                  const int32_t* stop, const eform_results& results) override {
        Inference(static_cast<const Model&>(model), crystals, results).run(workers, threads, stop);
    }

    void evaluate_domain(const eform_model& model, const eform_domain& domain, int threads,
                         const eform_domain_results& results) override {
        TARGET::evaluate_domain(static_cast<const Model&>(model), domain, threads, workers[0],
                                results);
    }

    const std::vector<Pair>& find_pairs(const eform_crystals& crystals,
                                        const eform_radius& settings, uint8_t* refused,
                                        float* radii) override {
        Team alone;
        Graph& graph = workers[0].pass.graph;
        Search& search = workers[0].search;
        graph.clear(), search.pairs.clear();
        for (int64_t crystal = 0, atom = 0; crystal < crystals.count;
             atom += crystals.sizes[crystal++])
            refused[crystal] = !search.add_crystal(crystals, crystal, atom, settings, alone, graph);
        std::copy(graph.radius.begin(), graph.radius.end(), radii);
        return search.pairs;
    }

    void step_forward(const eform_weights& weights, bool bf16, const eform_slot_graph& graph,
                      int threads, float* energies, float* by_vector, float* by_radius) override {
        step.weights.set(weights, bf16);
        step.forward(graph, threads, energies, (Vector3*)by_vector, by_radius);
    }

    void step_backward(const float* seeds, const float* along_vector, const float* along_radius,
                       float* gradients) override {
        step.backward(seeds, (const Vector3*)along_vector, along_radius, gradients);
    }

    void orthogonalise(float* matrices, int count, int rows, int columns,
                       const eform_iteration& iteration, int threads) override {
        orthogonalise_all(orthogonalisers, matrices, count, rows, columns, iteration, threads);
    }
};

#define QUOTED(name) #name
#define NAME_OF(target) QUOTED(target)

extern constexpr Kernels KERNELS{
#ifdef __ARM_NEON
    "neon",
#else
    NAME_OF(TARGET),
#endif
    []() -> eform_model* { return new Model; }, []() -> eform_workspace* { return new Workspace; }};

}  // namespace eform::TARGET
