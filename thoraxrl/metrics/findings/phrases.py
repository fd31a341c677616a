"""The phrases that the rule-based labeller knows, by the part that they play in a sentence.

In a phrase, a|b is either word and a? is optional. Hyphens are spaces, and `FILLERS` are dropped before any is matched.
"""

from enum import Enum, auto


class Role(Enum):
    FINDING = auto()
    STRUCTURE = auto()  # A finding only where it is called large.
    ADJECTIVE = auto()
    WORD = auto()  # Any other.

    ENLARGED = auto()
    LARGE = auto()  # Unlike "enlarged", it usually describes what follows it.
    NORMAL = auto()

    NO = auto()  # Denies the list that follows.
    NOT = auto()  # Denies the rest of its clause.
    GONE = auto()  # Denies what stands before it, or else what follows.
    NOT_SEEN = auto()  # Denies what stands before it.
    POSSIBLE = auto()  # Doubts what follows, or else what stands before it.
    SUGGESTS = auto()  # Doubts what follows.
    NOT_EXCLUDED = auto()  # Doubts what stands before it.
    ASKED = auto()  # What follows is history, a question or a supposition.
    PAST = auto()
    AGO = auto()
    UNTIL = auto()  # What follows has yet to resolve.

    # Signs that a clause states something of its own, and is no item in a list of denials. The strongest come first.
    STATUS = auto()
    DEGREE = auto()
    NEW = auto()
    PLACE = auto()
    VERB = auto()
    THE = auto()
    PREPOSITION = auto()

    # What joins a clause to the one before.
    COMMA = auto()
    AND = auto()
    OR = auto()
    WITH = auto()
    COLON = auto()
    END = auto()


FINDINGS = {
    "Enlarged Cardiomediastinum": ["mediastinal|cardiomediastinal widening|enlargement|prominence"],
    "Cardiomegaly": ["cardiomegaly", "cardiac|heart|ventricular|atrial enlargement"],
    "Lung Opacity": [
        "lung|pulmonary? opacity|opacities|opacification|opacifications|opacified|haziness|shadowing",
        "lung|pulmonary? infiltrate|infiltrates|infiltration|density|densities",
        "airspace|alveolar disease|process",
        "air space disease|process",
    ],
    "Lung Lesion": [
        "lung|pulmonary? nodule|nodules|mass|masses|lesion|lesions",
        "neoplasm|tumor|tumour|carcinoma|metastasis|metastases",
    ],
    "Edema": [
        "pulmonary|interstitial? edema|oedema|edematous|oedematous|chf|ccf",
        "pulmonary? vascular|venous? congestion",
        "congestive? heart|cardiac failure",
        "congestive failure",
        "fluid|volume overload",
    ],
    "Consolidation": ["focal? consolidation|consolidations|consolidative|consolidating|consolidated"],
    "Pneumonia": ["pneumonia|pneumonias|pneumonitis|bronchopneumonia|pna|infection|infectious"],
    "Atelectasis": ["atelectasis|atelectases|atelectatic|atx|collapse|collapsed"],
    "Pneumothorax": ["pneumothorax|pneumothoraces|pneumothoraxes|ptx", "pleural air"],
    "Pleural Effusion": [
        "pleural? effusion|effusions|hydrothorax|hemothorax|haemothorax",
        "pleural fluid",
        "pleural eff",
    ],
    "Pleural Other": [
        "pleural|pleuroparenchymal parenchymal? thickening|plaque|plaques|scar|scarring|calcification|calcifications",
        "thickening of the? pleura",
        "fibrothorax",
    ],
    "Fracture": ["rib? fracture|fractures|fractured|fx|fxs"],
    "Support Devices": [
        "chest? catheter|catheters|picc|port|portacath|mediport|tube|tubes|drain|drains|tracheostomy|stent|stents",
        "support? pacemaker|pacer|defibrillator|icd|aicd|device|devices|stimulator|generator",
        "ett|ngt|ogt|cvc|cvl|ppm|iabp|lvad|dobhoff|dobbhoff|pigtail|cannula",
        "central|venous|jugular|subclavian|ij|arterial|picc|hickman|dialysis|support line|lines",
        "line tip",
        "port a cath",
        "swan ganz",
        "balloon pump",
        "pacing wire|wires|lead|leads",
        "valve prosthesis|replacement",
    ],
    # These end a noun phrase as a finding does, and are none. Most hold a finding's word and mean something else.
    None: [
        "abnormality|abnormalities|process|disease|complication|complications",
        "pericardial|joint effusion|effusions",
        "tissue|subcutaneous|wall edema|oedema",
        "mass effect",
        "bone|bony|osseous|lytic|sclerotic|blastic|destructive|rib|skin lesion|lesions|density|metastasis|metastases",
        "calcified nodule|nodules",
        "metallic density|densities",
        "vertebral body? collapse",
        "breast|neck|thyroid mass|nodule",
    ],
}
_OUTLINE = "silhouette|silhouettes|shadow|size|contour|contours|outline|width"
STRUCTURES = {
    "Cardiomegaly": [
        f"heart {_OUTLINE}?",
        f"cardiac|cardiopericardial|cardiomediastinal {_OUTLINE}",
        "cardiothoracic ratio",
        "ctr",
        f"cardio mediastinal {_OUTLINE}",
        f"cardiac and mediastinal {_OUTLINE}",
    ],
    "Enlarged Cardiomediastinum": [
        "superior|upper? mediastinum|cardiomediastinum",
        f"superior|upper? mediastinal {_OUTLINE}",
        f"mediastinal and hilar {_OUTLINE}",
    ],
    None: ["aorta|aortic|artery|arteries|hilum|hila|hilar|lymph|vasculature|vascularity|thyroid|lungs|hernia"],
}
NOT_IN_CLEAR_LUNGS = ["Lung Opacity", "Edema", "Consolidation", "Pneumonia", "Atelectasis"]

# What is put into plainer words first: quick signs that a sentence may hold it, its pattern, and the words.
REWRITES = [
    (["now "], r"\bnow (?=has|shows|demonstrates|presents)", "; "),
    ([", "], r" ?, (?:which w|which had|even |allowing |as )[^,]{1,60},(?= (?:is|are) )", ""),
    ([" not "], r" ?, (?:though|although|but|if) not \w+ ?,", ""),
    (["large"], r"^\s*(large|enlarged) ?,", r"\1"),
    (["fluid"], r"fluid(?= [^,]{0,40}pleural (?:space|cavit))", "effusion"),
    (["opneumothorax"], r"(?:hydro|ha?emo)pneumothorax", "pneumothorax effusion"),
    (["in 19", "in 20"], r"\bin (?:19|20)\d\d\b", "ago"),
    ([" / "], r" / (?=(?:no|left|right|small|large) )", ", "),
    ([":"], r": ?n\b(?! ?/)", ": no"),
    ([")", "--", "\u2014", "\u2022"], r"(?<!\S)\(?(?:[a-e]|\d|i{1,3}) ?\)|--|[\u2014\u2022]", " ; "),
    (["]", ")", "\u2610"], r"\[ ?\]|\( ?- ?\)|\u2610", "; unticked "),
    (["]", ")", "\u2611", "\u2612"], r"\[ ?[x+] ?\]|\( ?\+ ?\)|[\u2611\u2612]", " ticked "),
]

# So is any other word that ends in -ly.
FILLERS = (
    "be been being now today yet also still quite very well any interval significant substantial "
    "appreciable relevant definite obvious convincing major further complete total full overall gross radiographic "
    "considered felt thought sided an it this these which that xxxx somewhat both all"
)

_SEEN = "seen|identified|present|visualized|visualised|visible|demonstrated|appreciated|evident|noted|apparent|detected"
_SHOW = "show|shows|demonstrate|demonstrates|reveal|reveals|see|identify|appreciate|detect|have"
_CHANGE = (
    "growth|change|changes|increase|decrease|improvement|worsening|progression|reduction|difference|resolution|clearing"
)
_PARTLY = "near|nearly|almost|partial|partially|partly|incomplete|incompletely|largely|mostly|some|slight|not"
_SIGN = "evidence|sign|signs|trace|recurrence|reaccumulation|visualization"
_HARD = "cannot|not|t|difficult|hard|impossible|unable"

PHRASES = {
    Role.ADJECTIVE: [
        "acute|focal|discrete|displaced|active|confluent",
        "post obstructive|operative|surgical|traumatic",
    ],
    Role.WORD: [
        "compared|comparison with|to the? prior|previous",
        "consistent|compatible|associated with",
        "in keeping with",
        "c/w",
        "due|secondary|related to",
        "gram negative",
        "mass like",
    ],
    Role.ENLARGED: [
        "enlarged|widened|borderline|dilated",
        "enlargement|widening of|in?",
        "increase|increased in size",
        "exceeds|above the? upper limit|limits of normal",
        "increase in",
        "increase in the? size of",
    ],
    Role.LARGE: ["large|increased|wide|big"],
    Role.NORMAL: ["normal|unremarkable|clear|wnl"],
    Role.NO: [
        "no|without|w/o|neither|nil|unticked",
        f"no|without {_SIGN} of|for the?",
        "negative|neg for",
        "free|clear|absence|lack of",
        f"not|cannot|t|fail|fails|failed to? {_SHOW} the?",
        "none of the? following",
        f"following are|is|were not {_SEEN}",
        "following are|is|were absent",
        "pertinent? negatives",
        "rather than",
        "instead of",
        "mimic|mimics|mimicking|simulate|simulates|simulating|nothing",
    ],
    Role.NOT: ["not", "no longer"],
    Role.GONE: [
        "resolved|cleared|removed|withdrawn|discontinued|disappeared|gone|explanted|absent|none|negative|neg|n/a",
        "resolution|removal|clearing|clearance|withdrawal|disappearance|discontinuation",
        "resection|resected|excision|explantation|extraction",
        "ruled|rules|taken|pulled|come|is|are out",
        "excluded|excludes|unlikely",
    ],
    Role.NOT_SEEN: [
        f"not|cannot {_SEEN}|observed|found|reproduced|discernible|detectable|suspected|likely|favored|suggested",
        f"no longer {_SEEN}|discernible|detectable",
        "no longer in place|situ",
        "not in place|situ",
        "not applicable",
        "placement|insertion is? recommended|advised|planned|suggested",
    ],
    Role.POSSIBLE: [
        "possible|probable|likely|questionable|questioned|suspected|presumed|equivocal|doubtful|indeterminate|uncertain|?",
        "possibly|probably|presumably|perhaps|maybe|poss|prob|question|query|suspect|favor|favour|favored|favoured",
    ],
    Role.SUGGESTS: [
        "may|might|could|suggest|suggests|suggesting|suggestive|suggestion|suspicious|suspicion|possibility",
        "concerning|concern|worrisome|differential|considerations|consider|whether|either",
        f"{_HARD} to? exclude",
        f"{_HARD} to? rule out",
        "correlate|correlation for",
        "unclear|uncertain|clear|certain? whether there is|are",
        "unclear|uncertain if there? is|are?",
        "not clear|certain whether|if there? is|are?",
    ],
    Role.NOT_EXCLUDED: [
        "cannot|not|t excluded",
        "cannot|not|neither confirmed or|nor excluded",
        "is|are|remains difficult|hard|impossible to exclude",
        "is|are|remains difficult|hard|impossible to rule out",
        "cannot|not|t ruled out",
        "may|might|could present|coexist",
        "is|are|remains|would a|one|another? possibility|possibilities|consideration|considerations|suggested",
        "is|are|remains in|on|within the differential",
    ],
    Role.ASKED: [
        "hx|h/o|r/o|unless|insensitive",
        "history of|:",
        "if|should there is|are",
        "if|should|prevent|avoid|before|pre|planned|awaiting",
        "prior|amenable to",
        "consider|recommend|suggest|advise inserting|placing|insertion|placement",
        "scheduled|planned|plan|candidate|referred|need for",
        "evaluate|evaluation|eval|assess|assessment|check|look|monitor|watch|screen|screening for",
        "treated|workup|admitted|lobectomy|pneumonectomy|surgery for",
        "prior|previous|past|recent episode|episodes|bout|diagnosis of",
        "to? exclude",
        "to? rule out",
        "risk|detection of|for",
        "sensitive|sensitivity for",
        "clinical concern|suspicion|question",
        "old|yo man|woman|male|female|m|f|patient? with",
    ],
    Role.PAST: ["prior|previous|old|remote|past|recent|former|treated"],
    Role.AGO: [
        "ago|childhood",
        "last year|month|winter",
        "in the past",
        "previous|prior|last admission|hospitalization",
    ],
    Role.STATUS: [
        "stable|unchanged|persistent|persists|persist|persisting|remains|remain|again|continued|continues|similar",
        "improved|improving|decreased|decreasing|smaller|larger|worse|worsened|resolving|known|chronic|yes",
        "placement|insertion|placed|inserted|advanced|repositioned|terminates|terminating|ends|tip|development",
        "in place|situ",
        f"no|without evidence? of? {_CHANGE} in|of?",
        "not changed|increased|decreased|improved|worsened",
        "no enlargement of|in the? known",
        "no doubt",
        "not only",
        f"{_PARTLY} resolved|cleared|resolution|clearing|clearance|removed|withdrawn|withdrawal|gone",
        "ensure|document|confirm|until|assess|verify|for resolution|clearing|clearance",
        "should|could|can|must|to removed|withdrawn",
        "withdrawn by|to|into|cm|slightly",
        f"not {_SEEN} previously|before|earlier",
        f"not {_SEEN} on|in the? prior|previous|earlier|last|old|comparison|lateral|frontal",
        f"not previously {_SEEN}",
        f"not {_SEEN} on|in the? study|film|radiograph|exam|examination from|of|dated",
        f"not {_SEEN} last|yesterday",
        "recurred|returned|reaccumulated|reappeared",
    ],
    Role.DEGREE: ["small|tiny|trace|minimal|mild|moderate|severe|marked|slight|minor|extensive|massive"],
    Role.NEW: ["new|newly|worsening|increasing|enlarging|developing|residual|recurrent"],
    Role.PLACE: [
        "left|right|l|r|lt|rt|bilateral|bilat|bibasilar|bibasal|basilar|basal|base|bases|apical|biapical|upper|lower",
        "middle|lobe|lobes|zone|rul|rml|rll|lul|lll|retrocardiac|perihilar|lingular|patchy|diffuse|multiple|scattered",
        "streaky|linear|subsegmental|dense|cm|mm",
    ],
    Role.VERB: [f"is|are|was|were|has|have|had|appears|appear|shows|show|demonstrates|{_SEEN}"],
    Role.UNTIL: ["until|till|ensure"],
    Role.THE: ["the|his|her|its"],
    Role.PREPOSITION: ["of|in|on|at|to|for|from|by|over|along|around|behind|within|near|beneath|below|above|through"],
    Role.COMMA: [",|(|)"],
    Role.AND: [",? and|&|+|plus", "as as"],
    Role.OR: [",? or|nor|/|and/or|versus|vs"],
    Role.WITH: ["with|w/|after|following|post|s/p|despite|since|given|causing|only|just", "in the setting|presence of"],
    Role.COLON: [":|=|-"],
    Role.END: [
        "but|however|although|though|except|whereas|while|apart|aside|besides|otherwise|there|ticked|;",
        "other than",
    ],
}
