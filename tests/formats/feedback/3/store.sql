PRAGMA application_id = 1734566509;
PRAGMA user_version = 3;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE corrections (
        id INTEGER PRIMARY KEY,
        request_id TEXT UNIQUE,
        time TEXT NOT NULL,
        image_sha256 TEXT NOT NULL,
        path TEXT,
        location TEXT,
        model_id TEXT NOT NULL REFERENCES models,
        reviewer TEXT,
        label TEXT,
        none_of_these INTEGER NOT NULL,
        overrides TEXT NOT NULL,
        before TEXT NOT NULL,
        after TEXT NOT NULL
    , settles TEXT, points TEXT NOT NULL DEFAULT '{}');
INSERT INTO "corrections" VALUES(1,NULL,'2026-12-29T18:52:06.585+00:00','af87446eb0e14f0f74afd0828dbbb3b82b001caec89b9070884f28908209019e','red.png',NULL,'853af61686c17c83','day shift','stop',0,'{}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{}','{"shape": [0.25, 0.5]}');
INSERT INTO "corrections" VALUES(2,NULL,'2026-12-29T18:52:06.594+00:00','2b54fd7c7d5abbb1938f85784cab2b84a505b5fd23c4d76dd9bfc0d3ea2cb55a','blue.png',NULL,'853af61686c17c83','day shift',NULL,0,'{}','{"label": "first aid", "confidence": 0.942633804221572, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.033046, "shape::octagon": 2.7e-05, "shape::square": 0.959123, "shape::triangle": 0.007804, "colour::blue": 0.992709, "colour::red": 0.000457, "colour::white": 0.006418, "colour::yellow": 0.000416, "red_border": 0.017386, "symbol::arrow": 0.124994, "symbol::bar": 0.007109, "symbol::cross": 0.864543, "symbol::none": 0.003354}}','{"label": "first aid", "confidence": 0.942633804221572, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.033046, "shape::octagon": 2.7e-05, "shape::square": 0.959123, "shape::triangle": 0.007804, "colour::blue": 0.992709, "colour::red": 0.000457, "colour::white": 0.006418, "colour::yellow": 0.000416, "red_border": 0.017386, "symbol::arrow": 0.124994, "symbol::bar": 0.007109, "symbol::cross": 0.864543, "symbol::none": 0.003354}}','{}','{"red_border": [1.0, 0.0]}');
CREATE TABLE dismissals (id INTEGER PRIMARY KEY, time TEXT NOT NULL, path TEXT NOT NULL, location TEXT NOT NULL, reviewer TEXT, dismissed INTEGER NOT NULL);
CREATE TABLE images (sha256 TEXT PRIMARY KEY, suffix TEXT NOT NULL, content BLOB NOT NULL);
INSERT INTO "images" VALUES('af87446eb0e14f0f74afd0828dbbb3b82b001caec89b9070884f28908209019e','.png',X'89504E470D0A1A0A0000000D49484452000000040000000308020000003B9639910000001049444154789C63FCCF80004C0CB8380026760105E4F3B8D50000000049454E44AE426082');
CREATE TABLE models (model_id TEXT PRIMARY KEY, concept_schema TEXT NOT NULL);
INSERT INTO "models" VALUES('853af61686c17c83','{"concepts":["shape::circle","shape::octagon","shape::square","shape::triangle","colour::blue","colour::red","colour::white","colour::yellow","red_border","symbol::arrow","symbol::bar","symbol::cross","symbol::none"],"groups":[{"name":"shape","concepts":["shape::circle","shape::octagon","shape::square","shape::triangle"],"exclusive":true},{"name":"colour","concepts":["colour::blue","colour::red","colour::white","colour::yellow"],"exclusive":true},{"name":"symbol","concepts":["symbol::arrow","symbol::bar","symbol::cross","symbol::none"],"exclusive":true}]}');
CREATE INDEX corrections_by_image ON corrections (image_sha256);
COMMIT;
