"""The phrases that the rule-based labeller knows. In a phrase, a|b is either word and a? is optional."""

MENTIONS = {
    "Enlarged Cardiomediastinum": ["mediastinal widening|enlargement|prominence"],
    "Cardiomegaly": ["cardiomegaly", "cardiac|heart|ventricular|atrial enlargement"],
    "Lung Opacity": [
        "opacity|opacities|opacification|opacifications|opacified|haziness",
        "infiltrate|infiltrates|infiltration|density|densities",
        "airspace|air-space|alveolar disease|process",
        "air space disease",
    ],
    "Lung Lesion": ["nodule|nodules|mass|masses|neoplasm|tumor|tumour|carcinoma|metastasis|metastases|lesion|lesions"],
    "Edema": ["edema|oedema|chf|congestion", "heart failure", "fluid|volume overload"],
    "Consolidation": ["consolidation|consolidations|consolidative|consolidating|consolidated"],
    "Pneumonia": ["pneumonia|pneumonias|pneumonitis|bronchopneumonia|infection|infectious"],
    "Atelectasis": ["atelectasis|atelectases|atelectatic", "lobe|lobar|lung collapse"],
    "Pneumothorax": ["pneumothorax|pneumothoraces|hydropneumothorax", "pleural air"],
    "Pleural Effusion": ["effusion|effusions|hydrothorax|hemothorax", "pleural fluid"],
    "Pleural Other": [
        "pleural|pleural-parenchymal|pleuroparenchymal thickening|plaque|plaques|scar|scarring",
        "fibrothorax",
    ],
    "Fracture": ["fracture|fractures|fractured"],
    "Support Devices": [
        "catheter|catheters|picc|port|port-a-cath|mediport|tube|tubes|drain|tracheostomy|stent|stents",
        "pacemaker|pacer|defibrillator|icd|aicd|device|stimulator|generator",
        "central|venous|jugular|subclavian|ij|arterial line|lines",
        "valve prosthesis|replacement",
    ],
}

# A structure is a finding only where its sentence calls it large.
STRUCTURES = {
    "Cardiomegaly": ["heart", "cardiac|cardiomediastinal silhouette|silhouettes|shadow|size|contour|contours"],
    "Enlarged Cardiomediastinum": ["mediastinum|cardiomediastinum|mediastinal|cardiomediastinal|cardio-mediastinal"],
}
OTHER_STRUCTURES = ["aorta|aortic|artery|arteries|hilum|hila|hilar|lymph|vasculature|vascularity|thyroid|lungs|hernia"]
LARGE = ["enlarged|enlargement|widened|widening", "borderline|large|increased"]
NOT_LARGE = ["normal|unremarkable"]
NOT_IN_CLEAR_LUNGS = ["Lung Opacity", "Edema", "Consolidation", "Pneumonia", "Atelectasis"]

# These hold a finding's word and mean something else.
UNRELATED = [
    "pericardial|joint effusion|effusions",
    "tissue|subcutaneous edema",
    "mass effect",
    "bone|bony|osseous|lytic|sclerotic|blastic|destructive lesion|lesions|density",
    "calcified nodule|nodules",
    "metallic density|densities",
    "no|without significant|appreciable? interval? change|changes|increase",
    "not significantly? changed",
    "not well|clearly? seen|present|evident|visualized|identified on|in",
    "partial|incomplete|near resolution|clearing",
]

DENIES_WHAT_FOLLOWS = [
    "no|not|without|nor|neither",
    "negative for",
    "free|clear|absence|resolution|removal|clearing of",
]
DENIES_WHAT_PRECEDES = [
    "not well|clearly|definitely? seen|identified|present|visualized|visible|demonstrated|appreciated|evident|noted",
    "no longer",
    "is|are absent",
    "has|have|is|are|was now|since|been? resolved|cleared|removed",
]
DOUBTS_WHAT_FOLLOWS = [
    "possible|possibly|probable|probably|likely|may|might|could|question|questionable|suspected|presumed|perhaps",
    "suggest|suggests|suggesting|suggestive|suggestion|suspicious|concerning|concern|worrisome|differential",
    "cannot|not entirely|completely? exclude",
    "difficult to exclude",
    "rule out",
    "correlate clinically? for",
]
DOUBTS_WHAT_PRECEDES = [
    "cannot|not be? entirely|completely|definitely? be? excluded",
    "cannot|not be? ruled out",
    "is|are possible|suspected|likely",
]
DOUBTS_BOTH_SIDES = ["versus|vs|and/or"]
ENDS_A_SCOPE = ["but|however|although|though|except|whereas|apart|aside|;|:", "there is|are", "other than"]
