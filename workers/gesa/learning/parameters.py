"""Every constant that bears on the results. In brackets is the part of `make bench-learning` that chose a group.

Variances are shares of the reward's, scores are in standard errors, and odds and evidence are natural logarithms.
"""

# Silence (late): shares of the old decisions, or of the verdicts that are of the rarer kind.
NO_SILENCE, NOTABLE_SILENCE = 0.03, 0.1
STRAY_VERDICTS = 0.01, 0.05  # where most decisions are answered, and where most are not
CLEAR_VERDICTS = 0.15

# Delays (late)
LADDER_STEPS, LADDER_PRIOR = 24, 3  # ages; items' worth of the view that a kind, a speed or an action is like all
LEAST_EXPOSURE, FULL_NOISE = 0.05, 0.1  # of a decision that has news; from which one holds a whole row's noise
TRUSTED_SHARE = 0.5
MINOR_KIND = 0.02  # a variance, below which later parts are not waited for
SPEEDS, DELAY_COLUMNS, TIMING_GAIN = 3, 16, 0.015  # the share of the delays' variance that speeds must explain
LEAST_TIMED, FEW_YOUNG = 20, 0.005  # items, and a share of the rows, below which all have one speed

# Rewards (histories)
ONE_OUTLIER_IN, OUTLIER_SPANS = 5000, 4  # rows; how far beyond the others' range an outlier lies
HEAVY_TAIL, TAIL_SCORE = 0.05, 1.6
CALIBRATED_ROWS, CALIBRATION_PRIOR, POSITION_PRIOR = 2500, 10, 2  # rows

# Columns (bakeoff, texts)
MOST_COLUMNS, RIDGE_COLUMNS, MOST_COVARIANCES, MOST_LEVELS = 320, 128, 300_000, 24
COMPONENTS, COMPONENT_BANDS = 64, (6, 24)
FLAG_HEIGHT = 1.5  # puts two unlike strings about as far apart as two random numbers

# Regression (bakeoff, games): the variances that the evidence starts from, and the pulls of kinds and of columns.
INTERCEPT_VARIANCE, SHARED_VARIANCE, BEND_VARIANCE, FIRST_NOISE, LEAST_NOISE = 0.5, 0.1, 0.2, 0.7, 0.05
EVIDENCE_ROUNDS, SWEEPS, PULLS = 4, 3, (1.2, 6)
UNTRIED_SHARE, ROWS_FOR_EFFECTS = 0.1, 10  # of the first variance, the least for a new action; rows of each action

# Tables of effects (histories)
TABLE_EVIDENCE, MOST_TABLES, TABLE_FEATURES, BINS, PAIRED_COLUMNS, PAIRS_TRIED = 4, 12, 24, 8, 64, 3

LEAST_EFFECT, X_FEW = 0.05, 60
# Catalogues (catalogue)
MOST_TERMS, CATALOGUE_LEVELS, PRODUCTS_VARIANCE, CATALOGUE_PULLS = 400, 100, 0.15, (3, 2, 2, 0.7)
DISTINCT_ACTIONS = 10  # among more, what their features do not tell is at first taken to be small

# Neighbours (bakeoff)
MOST_NEIGHBOURS, LEAST_NEIGHBOUR, KERNEL_TRIALS, MOST_RIVALS = 10_000, 0.02, 256, 1500
METRIC_POWERS = 0.7, 0.15  # how far the distance follows the regression's view of which features matter
KERNEL_WIDTHS, KERNEL_PRIORS, RIVALRIES = (0.02, 0.05, 0.15, 0.5), (0.001, 0.01, 0.1, 1.0, 8.0), (0, 0.3, 1)
KERNEL_SCORE, LOCAL_VARIANCE, CITATION_SHARPNESS, DRIVING_SHARE = 2, 0.3, 5, 0.2

# The forest (bakeoff)
TREES, FOLDS, SPLIT_COLUMNS, FOREST_ACTIONS, FOREST_ROWS = 12, 4, 0.5, 32, 6000
FOREST_FEATURES, FOREST_NOISE, FOREST_SCORE, MOST_FOREST = 3, 0.93, 1, 0.6
X_LEAF, X_SHARE, X_MORE = 1, 0, 0.1

# Intervals (intervals)
LIKE_DECISIONS, UNTRIED_BY_CHANCE, UNTRIED_ERROR = 100, 3, 1.3
X_WIDE = 1.3
LIKE_PRIOR, X_NEAR, X_BASE = 20, 3, 0.1
MODEL_ERROR_X, X_GAIN = 0.04, 0.2

# The level (histories)
LEAST_FOR_TIME, SMALLEST_BLOCK, LEVEL_BLOCKS, LEVEL_PENALTY = 60, 8, 200, 1.6
RECENT_SHARE, RECENT_ROWS = 0.2, 150  # whose level is the usual one

# Changes (histories)
MOST_CHANGES, CHANGE_BLOCKS, CHANGE_FEATURES, MOST_CELLS = 3, 20, 24, 5000
JUMPS, MODEL_ERROR = (0.06, 0.15, 0.4, 1.0), 0.03  # standard deviations; a share of the predictions' variance
CHANGE_ODDS, FEATURE_ODDS, SHARE_ODDS = -3, 2.8, (0, -2, -3)  # a mistake about a few values costs only their past

# Falls (games, incidents)
LEAST_FALL, LEAST_BEFORE, FALLS_TRIED = 0.25, 40, 4
ROWS_BEFORE, HORIZONS, ROWS_AT_ONE_TIME, BEATEN_SCORE = 2000, (150, 600, 5000), 25, 2.3
LEAST_CHANCE, BEATEN_ALLOWANCE = 0.08, 1.5
FALL_ODDS = 0.25, 6.0  # not logarithms: that a fall of several actions, or of one, is a change
MOST_TRIALS, PATIENCE = 0.9, 800  # a share of the decisions, and the rows after which a fall calls for none
PROBES, RECOVERY_ODDS = 0.5, 5  # divided by the root of the rows since a breakdown, the share that tests it

# Exploration (bakeoff, late)
OPTIMISM, NEGLECT, CAUTION, SOFTNESS = 0.8, 0.45, -0.5, 0.12
LEAST_EXPLORATION, HOT_EXPLORATION = 0.003, 0.2
TEXT_OPTIMISM, TEXT_SUCCESSES = 4, 3  # further optimism without a success, and the successes that halve it

# Tuning (tuning): the cube's side in length scales, and the same for a standard deviation of the context.
SHARPNESSES, REACHES = (1.5, 2.5, 4.0, 6.5), (0.25, 0.6)
LEAST_TRIALS, MOST_TUNED, LANDMARKS, TUNING_FEATURES, TUNING_EVIDENCE, BOLDNESS = 8, 4000, 160, 4, 2.5, 0.6
