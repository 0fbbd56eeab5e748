// The functions that Python calls. Each returns a `Status`: no exception may cross into Python.
#include "inference.h"
#include "orthogonalise.h"
#include "training.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

enum Status { DONE, OUT_OF_MEMORY, FAILED };

template <class Work>
Status guarded(Work work) {
    const FlushDenormals flush;
    try {
        return work(), DONE;
    } catch (const std::bad_alloc&) {
        return OUT_OF_MEMORY;
    } catch (const std::exception&) {
        return FAILED;
    }
}

// Weights and working memory. One call at a time may use it.
struct Workspace {
    Inference inference;
    Step step;
    std::vector<Orthogonaliser> orthogonalisers;
    Graph graph;
    std::vector<Pair> pairs;
};

EXPORT Status open_workspace(Workspace** workspace) {
    return guarded([&] { *workspace = new Workspace; });
}

EXPORT Status close_workspace(Workspace* workspace) { return delete workspace, DONE; }

EXPORT Status set_model(Workspace* workspace, const Shape* shape, const float* weights,
                        const GraphSettings* settings) {
    workspace->inference.settings = *settings;
    return guarded([&] { workspace->inference.weights.set(*shape, weights); });
}

EXPORT Status evaluate(Workspace* workspace, const Crystals* crystals, int threads,
                       const Results* results) {
    return guarded([&] { workspace->inference.evaluate(*crystals, threads, *results); });
}

EXPORT Status step_forward(Workspace* workspace, const Shape* shape, const float* weights,
                           const SlotGraph* graph, int threads, float* energies, Vector3* by_vector,
                           float* by_radius) {
    return guarded([&] {
        workspace->step.weights.set(*shape, weights);
        workspace->step.forward(*graph, threads, energies, by_vector, by_radius);
    });
}

EXPORT Status step_backward(Workspace* workspace, const float* seeds, const Vector3* along_vector,
                            const float* along_radius, float* gradients) {
    return guarded([&] { workspace->step.backward(seeds, along_vector, along_radius, gradients); });
}

EXPORT Status orthogonalise(Workspace* workspace, float* matrices, int count, int rows, int columns,
                            const Iteration* iteration, int threads) {
    return guarded([&] {
        orthogonalise_all(workspace->orthogonalisers, matrices, count, rows, columns, *iteration,
                          threads);
    });
}

// The search alone, for training batches. `pairs` stays valid until the workspace's next search.
EXPORT Status find_pairs(Workspace* workspace, const Crystals* crystals,
                         const GraphSettings* settings, uint8_t* refused, float* radius,
                         int64_t* count, const Pair** pairs) {
    return guarded([&] {
        Team alone;
        workspace->graph = {}, workspace->pairs.clear();
        for (int64_t crystal = 0, atom = 0; crystal < crystals->count;
             atom += crystals->sizes[crystal++])
            refused[crystal] = !add_crystal(*crystals, crystal, atom, *settings, alone,
                                            workspace->graph, workspace->pairs);
        std::copy(workspace->graph.radius.begin(), workspace->graph.radius.end(), radius);
        *count = workspace->pairs.size(), *pairs = workspace->pairs.data();
    });
}
