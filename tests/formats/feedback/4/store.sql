PRAGMA application_id = 1734566509;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE annotations (
            id INTEGER PRIMARY KEY,
            correction INTEGER NOT NULL REFERENCES corrections,
            key TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            topic TEXT NOT NULL,
            value TEXT NOT NULL,
            seen INTEGER NOT NULL
        );
INSERT INTO "annotations" VALUES(1,1,'1','answer','(class)','"stop"',0);
INSERT INTO "annotations" VALUES(2,1,'2','answer','(trust)','1.0',0);
INSERT INTO "annotations" VALUES(3,2,'3','answer','(class)','"no entry"',0);
INSERT INTO "annotations" VALUES(4,2,'4','answer','shape','"circle"',0);
INSERT INTO "annotations" VALUES(5,3,'5','settlement','(class)','"stop"',2);
INSERT INTO "annotations" VALUES(6,3,'6','undo','shape','"4"',0);
INSERT INTO "annotations" VALUES(7,4,'7','answer','(class)','false',0);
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
        , settles TEXT, points TEXT NOT NULL DEFAULT '{}', region TEXT NOT NULL DEFAULT 'null', subject INTEGER NOT NULL DEFAULT 0, "group" TEXT);
INSERT INTO "corrections" VALUES(1,NULL,'2027-01-01T00:54:32.583+00:00','9fa0f2ae2b655c877690c6ed5649dad9f248147f7e21d0f8011636c20d627162','red.png',NULL,'853af61686c17c83','unnamed-0123456789ab','stop',0,'{}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{}','{}','[0.0, 0.0, 0.5, 1.0]',0,'p1');
INSERT INTO "corrections" VALUES(2,NULL,'2027-01-01T00:54:32.595+00:00','9fa0f2ae2b655c877690c6ed5649dad9f248147f7e21d0f8011636c20d627162','red.png',NULL,'853af61686c17c83','night shift','no entry',0,'{"shape": "circle"}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{"label": "no entry", "confidence": 0.9705859507673927, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 1.0, "shape::octagon": 0.0, "shape::square": 0.0, "shape::triangle": 0.0, "colour::blue": 0.012826, "colour::red": 0.986767, "colour::white": 0.000407, "colour::yellow": 0.0, "red_border": 0.001878, "symbol::arrow": 0.016949, "symbol::bar": 0.978355, "symbol::cross": 0.003803, "symbol::none": 0.000893}}','{}','{}','[0.0, 0.0, 0.5, 1.0]',0,'p1');
INSERT INTO "corrections" VALUES(3,NULL,'2027-01-01T00:54:32.606+00:00','9fa0f2ae2b655c877690c6ed5649dad9f248147f7e21d0f8011636c20d627162','red.png',NULL,'853af61686c17c83','night shift','stop',0,'{}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{"label": "stop", "confidence": 0.6819255201100677, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.419911, "shape::octagon": 0.542794, "shape::square": 0.02253, "shape::triangle": 0.014765, "colour::blue": 0.035415, "colour::red": 0.963604, "colour::white": 0.000729, "colour::yellow": 0.000252, "red_border": 0.00118, "symbol::arrow": 0.042407, "symbol::bar": 0.947705, "symbol::cross": 0.009828, "symbol::none": 6e-05}}','{}','{}','[0.0, 0.0, 0.5, 1.0]',0,'p1');
INSERT INTO "corrections" VALUES(4,NULL,'2027-01-01T00:54:32.618+00:00','36fe6ab71ec56fa1fc84326e4673fbf028c6ad2eb5051ce5a9e6cb0d07c85f4c','blue.png',NULL,'853af61686c17c83','day shift',NULL,1,'{}','{"label": "first aid", "confidence": 0.942633804221572, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.033046, "shape::octagon": 2.7e-05, "shape::square": 0.959123, "shape::triangle": 0.007804, "colour::blue": 0.992709, "colour::red": 0.000457, "colour::white": 0.006418, "colour::yellow": 0.000416, "red_border": 0.017386, "symbol::arrow": 0.124994, "symbol::bar": 0.007109, "symbol::cross": 0.864543, "symbol::none": 0.003354}}','{"label": "first aid", "confidence": 0.942633804221572, "novelty": null, "review_reason": null, "concepts": {"shape::circle": 0.033046, "shape::octagon": 2.7e-05, "shape::square": 0.959123, "shape::triangle": 0.007804, "colour::blue": 0.992709, "colour::red": 0.000457, "colour::white": 0.006418, "colour::yellow": 0.000416, "red_border": 0.017386, "symbol::arrow": 0.124994, "symbol::bar": 0.007109, "symbol::cross": 0.864543, "symbol::none": 0.003354}}','{}','{}','null',0,NULL);
CREATE TABLE dismissals (id INTEGER PRIMARY KEY, time TEXT NOT NULL, path TEXT NOT NULL, location TEXT NOT NULL, reviewer TEXT, dismissed INTEGER NOT NULL, job TEXT);
INSERT INTO "dismissals" VALUES(1,'2027-01-01T00:54:32.621+00:00','gone.png','images/gone.png','day shift',1,'0000000000000000000000000000000000000000000000000000000000000000');
CREATE TABLE hashes (location TEXT PRIMARY KEY, stamp TEXT NOT NULL, sha256 TEXT NOT NULL);
CREATE TABLE images (sha256 TEXT PRIMARY KEY, suffix TEXT NOT NULL, content BLOB NOT NULL);
INSERT INTO "images" VALUES('9fa0f2ae2b655c877690c6ed5649dad9f248147f7e21d0f8011636c20d627162','.png',X'89504E470D0A1A0A0000000D49484452000000080000000808020000004B6D29DC0000001249444154789C63FCCF801D30E1101FA41200CD41010FE841E26F0000000049454E44AE426082');
CREATE TABLE models (model_id TEXT PRIMARY KEY, concept_schema TEXT NOT NULL);
INSERT INTO "models" VALUES('853af61686c17c83','{"concepts":["shape::circle","shape::octagon","shape::square","shape::triangle","colour::blue","colour::red","colour::white","colour::yellow","red_border","symbol::arrow","symbol::bar","symbol::cross","symbol::none"],"groups":[{"name":"shape","concepts":["shape::circle","shape::octagon","shape::square","shape::triangle"],"exclusive":true},{"name":"colour","concepts":["colour::blue","colour::red","colour::white","colour::yellow"],"exclusive":true},{"name":"symbol","concepts":["symbol::arrow","symbol::bar","symbol::cross","symbol::none"],"exclusive":true}]}');
CREATE TABLE names (unnamed TEXT PRIMARY KEY, name TEXT NOT NULL, time TEXT NOT NULL);
INSERT INTO "names" VALUES('unnamed-0123456789ab','day shift','2027-01-01T00:54:32.609+00:00');
CREATE TABLE outcomes (
            change INTEGER, image_sha256 TEXT, subject INTEGER, path TEXT, location TEXT, region TEXT,
            "group" TEXT, status INTEGER, consensus TEXT, classified TEXT,
            UNIQUE (image_sha256, subject, path, location)
        );
INSERT INTO "outcomes" VALUES(4,'9fa0f2ae2b655c877690c6ed5649dad9f248147f7e21d0f8011636c20d627162',0,'red.png','','0,0,0.5,1','p1',2,'{"label":"stop"}','["day shift", "night shift"]');
INSERT INTO "outcomes" VALUES(5,'36fe6ab71ec56fa1fc84326e4673fbf028c6ad2eb5051ce5a9e6cb0d07c85f4c',0,'blue.png','','','',2,'{"none_of_these":true}','["day shift"]');
CREATE INDEX corrections_by_image ON corrections (image_sha256);
CREATE INDEX annotations_by_correction ON annotations (correction);
CREATE INDEX outcomes_by_change ON outcomes (change);
COMMIT;
