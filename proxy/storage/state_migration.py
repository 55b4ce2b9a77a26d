"""The part of migration 2 that separates the core's session state from the state of stages."""

SCRIPT = """
    -- `Session.shelf` escapes a stage's name that has the core's prefix.
    UPDATE pins SET shelf = 'gearbox.shelf.' || shelf WHERE shelf GLOB 'gearbox.*';
    UPDATE pins SET value = CAST(json_object(
        'revision', coalesce(json_extract(CAST(value AS TEXT), '$.revision'), 0),
        'values', json_patch('{}', json_remove(CAST(value AS TEXT), '$.revision'))
    ) AS BLOB) WHERE shelf = 'settings' AND key = '' AND json_valid(CAST(value AS TEXT));
    UPDATE pins SET shelf = 'gearbox.' || CASE shelf
        WHEN 'begun' THEN 'started_routes'
        WHEN 'hidden' THEN 'hidden_tool_turns'
        WHEN 'owed' THEN 'pending_tool_results'
        WHEN 'lessons' THEN 'overrides'
        ELSE shelf
    END WHERE shelf IN ('begun', 'hidden', 'owed', 'lessons', 'pins', 'tools', 'efforts', 'captions')
        OR (shelf = 'settings' AND key = '');
    UPDATE pins SET shelf = 'gearbox.ancestors' WHERE shelf = 'facts' AND key = 'parent';
    UPDATE pins SET shelf = 'gearbox.diversions', key = substr(key, length('diverted:') + 1)
        WHERE shelf = 'facts' AND key GLOB 'diverted:*';
    UPDATE pins SET shelf = 'gearbox.sticky_routes', key = substr(key, length('served:') + 1)
        WHERE shelf = 'facts' AND key GLOB 'served:*';
    UPDATE pins SET shelf = 'gearbox.stage.task labels'
        WHERE shelf = 'facts' AND key IN ('classified', 'intent');
    UPDATE pins SET shelf = 'gearbox.stage.' || shelf
        WHERE shelf IN ('commands', 'late readings', 'learned', 'plans', 'plans counted', 'sections');
"""
