// `pair_style eform`, as a plugin for LAMMPS. `eform lammps` builds it.
#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "atom.h"
#include "comm.h"
#include "eform.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"

namespace LAMMPS_NS {

class PairEform : public Pair {
    eform_model* model = nullptr;
    eform_workspace* workspace = nullptr;
    eform_description description{};
    double asked_cutoff = 0, bytes_sent = 0;
    int asked_threads = 0;
    std::vector<int32_t> number_of_type, numbers;
    std::vector<double> energies, forces, atom_virials;
    float* rows = nullptr;  // those in the exchange under way

    // Every rank must come to the same answer.
    void require(bool holds, const std::string& message) {
        if (!holds) error->all(FLERR, "pair_style eform: " + message);
    }

    // It may fail on some ranks alone, as where a node lacks the file.
    void require_everywhere(eform_status status) {
        int failed = status != EFORM_OK, all_failed;
        MPI_Allreduce(&failed, &all_failed, 1, MPI_INT, MPI_MIN, world);
        require(!all_failed, eform_error());
        if (failed) error->one(FLERR, std::string("pair_style eform: ") + eform_error());
    }

    double cutoff() const {
        const double full = description.radius.max_radius + description.radius.shell_width;
        return asked_cutoff && asked_cutoff < full ? asked_cutoff : full;
    }

    // `fix gcmc` tries an atom's removal by excluding its group from all others.
    void drop_excluded_energies() {
        for (int n = 0; n < neighbor->nex_group; n++) {
            const int first = neighbor->ex1_group[n], second = neighbor->ex2_group[n];
            for (int i = 0; i < atom->nlocal && !(first && second); i++)  // group 0 is `all`
                if (atom->mask[i] & 1 << (first + second)) energies[i] = 0;
        }
    }

    float* row(size_t index) const { return rows + index * description.halo_width; }

    // LAMMPS sends doubles, and each carries two of our floats.
    int pack(int count, const int* list, int first, double* buffer) {
        for (int64_t n = 0; n < count; n++)
            std::memcpy(buffer + n * comm_forward, row(list ? list[n] : first + n),
                        comm_forward * sizeof(double));
        bytes_sent += double(count) * comm_forward * sizeof(double);
        return count * comm_forward;
    }

    static void share(void* context, float* rows) {
        PairEform* self = static_cast<PairEform*>(context);
        self->rows = rows, self->comm->forward_comm(self);
    }

    static void collect(void* context, float* rows) {
        PairEform* self = static_cast<PairEform*>(context);
        self->rows = rows, self->comm->reverse_comm(self);
    }

public:
    explicit PairEform(LAMMPS* lmp) : Pair(lmp) {
        single_enable = restartinfo = 0;
        one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
        centroidstressflag = CENTROID_NOTAVAIL;
        nextra = 1, pvector = &bytes_sent;  // for `compute pair`
    }

    ~PairEform() override {
        eform_free_workspace(workspace), eform_free_model(model);
        if (allocated) memory->destroy(setflag), memory->destroy(cutsq);
    }

    void settings(int count, char** words) override {
        require(!std::strcmp(update->unit_style, "metal"),
                std::string("it works in eV and angstrom, so it needs 'units metal', not 'units ") +
                    update->unit_style + "'");
        asked_cutoff = asked_threads = 0;
        for (int n = 0; n < count; n += 2) {
            const std::string key = words[n];
            require((key == "cutoff" || key == "threads") && n + 1 < count,
                    "its options are 'cutoff R' and 'threads N'; the model goes in pair_coeff");
            const double value = utils::numeric(FLERR, words[n + 1], false, lmp);
            require(value >= 1 && value < 1e4, key + " must be at least 1");
            if (key == "cutoff") asked_cutoff = value;
            if (key == "threads") asked_threads = value;
        }
    }

    void coeff(int count, char** words) override {
        const int types = atom->ntypes;
        require(count == 3 + types && !std::strcmp(words[0], "*") && !std::strcmp(words[1], "*"),
                "write 'pair_coeff * * MODEL_FILE', then an element for each of the " +
                    std::to_string(types) + " atom types");
        eform_free_model(model);
        require_everywhere(eform_load(words[2], &model));
        if (!workspace) require_everywhere(eform_new_workspace(&workspace));
        eform_describe(model, &description);
        require(!description.network.cell_mean,
                "the model is not local: each atom sees a mean over the whole cell. Use universal, "
                "or train with model.cell_mean=false");
        require(description.knows_forces,
                "the model was trained on energies alone, so its forces mean nothing");
        number_of_type.assign(1, 0);
        for (int type = 1; type <= types; type++) {
            const std::string symbol = words[2 + type];
            const int number = eform_atomic_number(symbol.c_str());
            require(number,
                    "'" + symbol + "' is not an element's symbol; each atom type needs one");
            require(description.knows[number], "the model never saw " + symbol + " in training");
            number_of_type.push_back(number);
        }
        if (!allocated) {
            memory->create(setflag, types + 1, types + 1, "pair:setflag");
            memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
            allocated = 1;
        }
        for (int i = 1; i <= types; i++)
            for (int j = 1; j <= types; j++) setflag[i][j] = 1;
        comm_forward = comm_reverse = description.halo_width / 2;
    }

    void init_style() override {
        require(model, "pair_coeff has not named a model");
        require(force->newton_pair, "it needs 'newton on'");
        for (int n = 1; n <= 3 && atom->molecular != Atom::ATOMIC; n++)
            require(force->special_lj[n] || force->special_coul[n] || !atom->nbonds,
                    "bonded atoms must stay in the neighbour list: use 'special_bonds lj 1 1 1'");
        require(modify->get_compute_by_style("^heat/flux").empty(),
                "compute heat/flux would miss the energy that passes between atoms which are not "
                "neighbours; drive a flux instead, as with fix thermal/conductivity");
        // LAMMPS sizes its buffers by the outer style, and a hybrid asked before we had a model.
        force->pair->comm_forward = std::max(force->pair->comm_forward, comm_forward);
        force->pair->comm_reverse = std::max(force->pair->comm_reverse, comm_reverse);
        neighbor->add_request(this, NeighConst::REQ_FULL);
    }

    double init_one(int, int) override { return cutoff(); }

    void compute(int eflag, int vflag) override {
        ev_init(eflag, vflag);
        const int owned = atom->nlocal;
        const size_t all = owned + atom->nghost;
        if (list->inum != owned)
            error->one(FLERR, "pair_style eform: it needs every atom in its neighbour list");
        numbers.resize(all), energies.resize(owned), forces.resize(3 * all);
        atom_virials.resize(vflag_atom ? 6 * all : 0);
        for (size_t i = 0; i < all; i++) numbers[i] = number_of_type[atom->type[i]];

        const eform_domain domain{owned,
                                  atom->nghost,
                                  numbers.data(),
                                  all ? atom->x[0] : nullptr,
                                  list->numneigh,
                                  list->firstneigh,
                                  NEIGHMASK,
                                  cutoff(),
                                  share,
                                  collect,
                                  this};
        double by_strain[6];
        const eform_domain_results results{energies.data(), forces.data(), by_strain,
                                           vflag_atom ? atom_virials.data() : nullptr};
        bytes_sent = 0;
        const int threads = asked_threads ? asked_threads : comm->nthreads;
        if (eform_evaluate_domain(workspace, model, &domain, threads, &results))
            error->one(FLERR, std::string("pair_style eform: ") + eform_error());

        drop_excluded_energies();
        for (size_t n = 0; n < forces.size(); n++) atom->f[0][n] += forces[n];
        for (int i = 0; i < owned && eflag_global; i++) eng_vdwl += energies[i];
        for (int i = 0; i < owned && eflag_atom; i++) eatom[i] += energies[i];
        for (int n = 0; n < 6 && vflag_global; n++) virial[n] -= by_strain[n];
        for (size_t n = 0; n < atom_virials.size(); n++) vatom[0][n] -= atom_virials[n];
    }

    int pack_forward_comm(int count, int* list, double* buffer, int, int*) override {
        return pack(count, list, 0, buffer);
    }

    void unpack_forward_comm(int count, int first, double* buffer) override {
        if (count) std::memcpy(row(first), buffer, sizeof(double) * count * comm_forward);
    }

    int pack_reverse_comm(int count, int first, double* buffer) override {
        return pack(count, nullptr, first, buffer);
    }

    void unpack_reverse_comm(int count, int* list, double* buffer) override {
        for (int n = 0; n < count; n++)
            for (float *to = row(list[n]), *end = row(list[n] + 1); to < end; to += 2) {
                float pair[2];
                std::memcpy(pair, buffer++, sizeof pair);
                to[0] += pair[0], to[1] += pair[1];
            }
    }
};

}  // namespace LAMMPS_NS

// The record by which a plugin names itself. An installed LAMMPS lacks the header that declares it.
struct Plugin {
    const char *version, *kind, *name, *purpose, *author;
    void* (*create)(void* lmp);
    void* handle;
};

extern "C" void lammpsplugin_init(void* lmp, void* handle, void* add) {
    using namespace LAMMPS_NS;
    auto create = [](void* lmp) -> void* { return new PairEform(static_cast<LAMMPS*>(lmp)); };
    Plugin plugin{LAMMPS_VERSION,      "pair", "eform", "eform's graph network",
                  "the eform project", create, handle};
    reinterpret_cast<void (*)(Plugin*, void*)>(add)(&plugin, lmp);
}
