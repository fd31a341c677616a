"""The Gymnasium environments and their rewards."""

import gymnasium

REPORT_ENV_ID = "thoraxrl/ReportGeneration-v0"
CLASSIFY_ENV_ID = "thoraxrl/ThoracicClassification-v0"

gymnasium.register(REPORT_ENV_ID, "thoraxrl.envs.report:ReportEnv")
gymnasium.register(CLASSIFY_ENV_ID, "thoraxrl.envs.classify:ClassificationEnv")
