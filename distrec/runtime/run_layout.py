"""What a run's folder holds."""

# A run's two models: one that has seen only the train slice, and one that has seen everything.
EVALUATED = "evaluated"
FINAL = "final"

PREPARED = "prepared"
CATALOG = "catalog"
VECTORS = "vectors"
CHECKPOINTS = "checkpoints"
JOB_RECIPE = "recipe.json"  # in each job's folder there
TENSORBOARD = "tensorboard"
LISTS = "lists"
RULES = "lasting-rules"  # that the lists were scored under
METRICS = "metrics.json"
REPORT = "report.html"
RAY_LOG = "ray.log"
EXPORTS = "exports.json"  # in a store too
PART = "part-"  # begins the name of each file of lists
ARMS = "arms.pq"  # beside the lists of an experiment. It is Parquet, which `DIR/*.parquet` must not take for lists.
SERVING, EVENTS = "serving", "events.sqlite"  # in a run or a store: what its servers keep
ERASED = "_erased.json"  # in a run, a store or a folder of runs. By its underscore it is never read as a log.
RUN_ENTRIES = (
    PREPARED,
    CATALOG,
    VECTORS,
    CHECKPOINTS,
    TENSORBOARD,
    EVALUATED,
    FINAL,
    LISTS,
    RULES,
    METRICS,
    REPORT,
    RAY_LOG,
    EXPORTS,
    SERVING,
)

# Patterns for what a job, Ray and TensorBoard's writer leave in a run, which no manifest can name.
BESIDE_CHECKPOINTS = r"(\.validate_storage_marker|checkpoint_manager_snapshot\.json|\.?recipe\.json(\.[0-9a-f]{8})?)"
UNLISTED = (
    rf"{SERVING}/(events\.sqlite(-wal|-shm)?|place-[0-9a-f]+\.json)",
    r"ray\.log|exports\.json|_erased\.json",
    rf"{CHECKPOINTS}/[0-9a-f]+/{BESIDE_CHECKPOINTS}",
    rf"{TENSORBOARD}/[^/]+/[^/]+/events\.out\.tfevents\.[0-9.]+\.[0-9a-f]{{8}}",
)

# A search's folder has these in place of the models.
TUNING = "tuning.json"
TRIALS = "trials.parquet"
BEST = "best.toml"
